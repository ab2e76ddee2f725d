// How an optimizer's step and custom ops take part in a test.
#pragma once

#include <atomic>
#include <string_view>

#include "tinytensor/codegen/script.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/record/record_file.hpp"

namespace tinytensor::detail::codegen {

using record::JsonList;
using record::RecordFile;

/// A part of a test that only some programs have. `generate_test` knows it only through this
/// struct, so the other programs do not compile it. Virtual functions would not do: g++ optimises
/// every override that it has seen before it drops the unused ones.
struct TestPart {
  /// Null if the test has no such part. Its functions are called in the order below.
  Shared<Counted> object;
  /// Adds nodes to record that the loss, which is the first root, may not depend on.
  void (*add_roots)(Counted& object, List<NodePtr>& roots) = nullptr;
  /// Adds its tensors and fields to the record, which has the graph's values and gradients by now.
  void (*store)(Counted& object, Recording& recording, RecordFile& record) = nullptr;
  /// Adds lines to the end of the script.
  void (*write_lines)(Counted& object, const Recording& recording, StepWriter& script) = nullptr;

  /// Takes over the result of a `new`, which has a member for each of the three.
  template <class Part>
  static TestPart of(Part* fresh) {
    return {Shared<Counted>(fresh), call<Part, &Part::add_roots>, call<Part, &Part::store>,
            call<Part, &Part::write_lines>};
  }

 private:
  template <class Part, auto Member, class... Arguments>
  static void call(Counted& object, Arguments... arguments) {
    (static_cast<Part&>(object).*Member)(arguments...);
  }
};

/// Makes the custom ops' part of the test of `root` at `stem`. Null until a `CustomOp` is called.
using MakeCustomOpPart = TestPart (*)(const NodePtr& root, std::string_view stem, bool probes);
TINYTENSOR_EXPORT inline constinit std::atomic<MakeCustomOpPart> make_custom_op_part = nullptr;

}  // namespace tinytensor::detail::codegen
