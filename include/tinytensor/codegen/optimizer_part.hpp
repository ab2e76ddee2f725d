// Puts an optimizer's next step into a script and its record.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/codegen/test_part.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/optim/preview.hpp"

namespace tinytensor::detail::codegen {

class OptimizerPart final : public Counted {
 public:
  TINYTENSOR_COLD OptimizerPart(const optim::OptimizerBase& optimizer, bool probes)
      : optimizer_(optimizer),
        probes_(probes),
        parameters_(parameter_nodes(optimizer)),
        steps_(parameters_.size()) {
    require_torch_spelling(optimizer);
  }

  TINYTENSOR_COLD void add_roots(List<NodePtr>& roots) {
    for (const NodePtr& parameter : parameters_) {
      if (!is_frozen(*parameter)) roots.push_back(parameter);
    }
  }

  /// Steps one parameter at a time, since a step works on copies of it and of its state.
  TINYTENSOR_COLD void store(Recording& recording, RecordFile& record) {
    // The update is element-wise, so probing it on large parameters would show nothing more.
    constexpr Index most_probed = Index{1} << 16U;
    Tally probed;  // by options
    for (const bool small : {true, false}) {
      for (std::size_t i = 0; i < parameters_.size(); ++i) {
        const Node& parameter = *parameters_[i];
        if (is_frozen(parameter) || small != (parameter.value.numel() <= most_probed)) continue;
        const RecordedNode& entry = recording[parameter];
        StepPreview& step = steps_[i];
        step = preview_step(optimizer_, i, /*probe=*/false);
        if (!step.grad.defined()) continue;
        JsonList steps;
        steps.add(store_step(entry.identifier, step, /*probe=*/false, record));
        if (probes_ && (probed[step.torch_options]++ == 0 || small)) {
          StepPreview probe = preview_step(optimizer_, i, /*probe=*/true);
          steps.add(store_step(entry.identifier, probe, /*probe=*/true, record));
        }
        record.fields_of(entry).add("steps", steps.array());
      }
    }
  }

  TINYTENSOR_COLD void write_lines(const Recording& recording, StepWriter& script) const {
    // The script lists parameters in the order of the graph, not in the optimizer's.
    List<std::size_t> by_place(recording.nodes().size(), steps_.size());
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (!is_frozen(*parameters_[i])) by_place[recording.place_of(*parameters_[i])] = i;
    }
    List<std::size_t> in_order;
    for (const std::size_t i : by_place) {
      if (i < steps_.size()) in_order.push_back(i);
    }
    Tally groups;  // parameters with the same options make one
    for (const std::size_t first : in_order) {
      const std::string& options = steps_[first].torch_options;
      if (groups[options]++ > 0) continue;
      std::string members;
      for (const std::size_t i : in_order) {
        if (steps_[i].torch_options != options) continue;
        members += text(members.empty() ? "" : ", ", recording[*parameters_[i]].identifier);
      }
      script.section(groups.size() == 1 ? "5. The optimizer's step"
                                        : "Parameters with other options");
      script.line("optimizer = @([@], @)", {steps_[first].torch_class, members, options});
      script.line("record.restore(optimizer)  # its state, and the gradients as they stood");
      script.line("optimizer.step()");
      for (const std::size_t i : in_order) {
        if (steps_[i].torch_options != options || !steps_[i].grad.defined()) continue;
        write_asserts(recording[*parameters_[i]].identifier, steps_[i], script);
      }
    }
  }

 private:
  static bool is_frozen(const Node& parameter) {
    return !parameter.requires_grad() && !parameter.grad().defined();
  }

  /// Returns the step's JSON, and lets go of its results.
  TINYTENSOR_COLD static std::string store_step(const std::string& name, StepPreview& step,
                                                bool probe, RecordFile& record) {
    const std::string prefix = text(name, probe ? ".step_probe" : ".step");
    JsonList json;
    json.add("count", text(step.steps_taken));
    json.add_string("grad", record.store(text(prefix, ".grad"), step.grad));
    json.add("state", store_state(text(prefix, ".before."), step.state, record));
    json.add_string("value", record.store(prefix, step.new_value));
    json.add("new_state", store_state(text(prefix, ".state."), step.new_state, record));
    if (probe) json.add("overrides", step.overrides);
    step.new_value = {};
    for (auto& state : step.new_state) state.tensor = {};
    return json.object();
  }

  TINYTENSOR_COLD static void write_asserts(const std::string& name, const StepPreview& step,
                                            StepWriter& script) {
    script.line(R"(assert close(@, record.stepped("@")))", {name, name});
    for (const auto& state : step.new_state) {
      script.line(R"(assert close(optimizer.state[@]["@"], record.stepped("@", "@")))",
                  {name, state.name, name, state.name});
    }
  }

  TINYTENSOR_COLD static std::string store_state(std::string_view prefix,
                                                 const StepPreview::State& state,
                                                 RecordFile& record) {
    JsonList json;
    for (const auto& [name, tensor] : state)
      json.add_string(name, record.store(text(prefix, name), tensor));
    return json.object();
  }

  const optim::OptimizerBase& optimizer_;
  bool probes_;
  List<NodePtr> parameters_;
  /// For each parameter. Once stored, a step keeps only what the script says of it.
  List<StepPreview> steps_;
};

}  // namespace tinytensor::detail::codegen
