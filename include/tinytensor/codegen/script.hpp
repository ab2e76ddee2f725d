// Writes a recording as a Python script that reads as the user's model.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tinytensor/codegen/clipping.hpp"
#include "tinytensor/codegen/naming.hpp"
#include "tinytensor/io/json_string.hpp"

namespace tinytensor::detail::codegen {

/// The body of the script's `step` function.
class StepWriter {
 public:
  TINYTENSOR_COLD explicit StepWriter(const Recording& recording, bool asserts = true)
      : recording_(recording) {
    leaves();
    ops();
    if (!asserts) return;
    activations();
    gradients();
    stored_gradients();
  }

  [[nodiscard]] const std::string& body() const { return out_; }

  /// Adds a line, in which each `@` stands for the next of `parts`.
  TINYTENSOR_COLD void line(std::string_view pattern,
                            std::initializer_list<std::string_view> parts = {}) {
    out_ += "    ";
    const std::string_view* part = parts.begin();
    for (const char c : pattern) out_ += c == '@' ? *part++ : std::string_view(&c, 1);
    out_ += '\n';
  }

  TINYTENSOR_COLD void section(std::string_view title) {
    if (!out_.empty()) out_ += '\n';
    line("# @", {title});
  }

 private:
  /// The type and shape, and whatever else the line itself does not show.
  TINYTENSOR_COLD static std::string remark(const RecordedNode& entry) {
    const Node& node = *entry.node;
    std::string out = text(node.value.dtype, ' ', node.value.shape);
    if (!entry.name.empty() && entry.name != entry.identifier) {
      out += text(", ", json_string(entry.name));
    }
    return text(out, entry.remark);
  }

  TINYTENSOR_COLD void leaves() {
    section("1. Leaves");
    for (const RecordedNode& entry : recording_.nodes()) {
      if (!entry.node->is_leaf()) continue;
      const char* option = entry.node->requires_grad() ? ", requires_grad=True" : "";
      line(R"(@ = record.leaf("@"@)  # @)",
           {entry.identifier, entry.identifier, option, remark(entry)});
    }
  }

  TINYTENSOR_COLD void ops() {
    section("2. Ops");
    for (const RecordedNode& entry : recording_.nodes()) {
      if (entry.node->is_leaf()) continue;
      if (!entry.setup.empty()) line("@", {entry.setup});
      line("@ = @  # @", {entry.identifier, entry.python, remark(entry)});
    }
  }

  TINYTENSOR_COLD void activations() {
    section("3. Activation asserts");
    for (const RecordedNode& entry : recording_.nodes()) {
      if (entry.node->is_leaf()) continue;
      line(R"(assert close(@, record.value("@")))", {entry.identifier, entry.identifier});
      for (const Effect& effect : entry.node->effects()) {
        const std::string& state = recording_.operand(entry, effect.input).identifier;
        line(R"(assert close(@, record.after("@", "@")))", {state, entry.identifier, state});
      }
    }
  }

  TINYTENSOR_COLD void gradients() {
    section("4. Gradient asserts");
    const RecordedNode& root = recording_.root();
    if (!root.node->requires_grad()) return line("# Nothing here requires a gradient.");
    line(root.node->value.shape.numel() == 1 ? "@.backward()" : R"(@.backward(record.grad("@")))",
         {root.identifier, root.identifier});
    for (std::size_t place = recording_.nodes().size(); place-- > 0;) {
      const RecordedNode& entry = recording_.nodes()[place];
      const std::string& name = entry.identifier;
      // A gradient that C++ lacks is asserted too, since PyTorch may have it.
      if (!entry.node->requires_grad()) continue;
      line(R"(assert close(@.grad, record.grad("@")))", {name, name});
    }
  }

  TINYTENSOR_COLD void stored_gradients() {
    for (const std::string& call : clipping_calls(recording_)) line("@", {call});
    for (std::size_t place = recording_.nodes().size(); place-- > 0;) {
      const RecordedNode& entry = recording_.nodes()[place];
      if (!entry.stored_grad || !entry.node->requires_grad()) continue;
      line(R"(assert close(@.grad, record.stored_grad("@")))",
           {entry.identifier, entry.identifier});
    }
  }

  const Recording& recording_;
  std::string out_;
};

/// The whole script around a `StepWriter`'s body.
TINYTENSOR_COLD inline std::string script_text(std::string_view record_id, std::string_view body) {
  constexpr const char* head =
      R"python("""A graph recorded by tinytensor's generate_test. Run it to have PyTorch check it.

The lines of step() are what is checked, so editing one changes the verdict. Each op runs alone,
in float64, on the inputs and gradient that C++ recorded for it. close() allows what rounding can
explain for that op, so an error does not travel, and the op that fails is the culprit.

Exit status: 0 passed, 1 failed, 2 could not check. --help lists the options.
"""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
try:
    from tinytensor_check.script import close, main, require_pass

    import math
    import torch
    import torch.nn.functional as F
except ImportError as error:
    if __name__ != "__main__":
        raise
    if error.name == "tinytensor_check":
        print("COULD NOT CHECK: keep the tinytensor_check folder beside this script")
        sys.exit(2)
    # Otherwise main() says what to install.

RECORD_ID = ")python";
  constexpr const char* tail = R"python(

def test_step():
    require_pass(__file__)


if __name__ == "__main__":
    sys.exit(main(__file__))
)python";
  return text(head, record_id, "\"  # of the .safetensors file with this script's name\n\n\n",
              "def step(record):\n", body, tail);
}

/// What stands in a script's place while it is rewritten, and stays if that fails.
TINYTENSOR_COLD inline std::string unfinished_script_text(std::string_view reason) {
  constexpr const char* head =
      R"python("""A graph recorded by tinytensor's generate_test was here, but the last call did not finish."""

RECORD_ID = ""
REASON = )python";
  constexpr const char* tail = R"python(


def step(record):
    pass


if __name__ == "__main__":
    print("COULD NOT CHECK:", ascii(REASON)[1:-1])
    raise SystemExit(2)
raise RuntimeError(REASON)
)python";
  return text(head, json_string(text("generate_test did not finish: ", reason)), tail);
}

}  // namespace tinytensor::detail::codegen
