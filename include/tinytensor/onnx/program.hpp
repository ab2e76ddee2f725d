// A checked graph with its weights, which runs the nodes that some tensors need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tinytensor/onnx/operators.hpp"
#include "tinytensor/onnx/shortcuts.hpp"
#include "tinytensor/onnx/widening.hpp"
#include "tinytensor/onnx/wiring.hpp"

namespace tinytensor::detail::onnx {

/// A tensor as it is computed, and the type that it has in the file if that is a narrow one.
struct Result {
  AnyVariable value;
  DType dtype{};
};

template <class T>
class Program {
 public:
  /// The graph must have passed `check_support`.
  explicit Program(Graph source)
      : graph(std::move(source)), wiring(graph), patterns_(graph, wiring) {
    for (const Wiring::Step& step : wiring.steps) file_order_.push_back(&step);
    for (Operation& operation : graph.operations) {
      rows_.push_back(find_operator<T>(operation.type));
      for (Attribute& attribute : operation.attributes) {
        if (auto* tensor = std::get_if<RawTensor>(&attribute.value)) convert(*tensor);
      }
    }
    make_weights();
  }

  /// `inputs` are in the order of `wiring.inputs`; those that `wanted` does not need may be empty.
  /// `wiring.optional_inputs` may follow, each of which is empty for its default.
  [[nodiscard]] std::vector<Result> run(const std::vector<AnyVariable>& inputs,
                                        const std::vector<std::string>& wanted) const {
    Run<T> run{graph,
               {},
               std::vector<std::size_t>(wiring.names.size()),
               std::vector<bool>(wiring.steps.size())};
    std::vector<std::size_t>& readers = run.readers;
    for (const std::string& name : wanted) {
      check(wiring.slot_of(name) != none, "onnx: no tensor is named ", json_string(name),
            "; tensor_names() lists them");
      ++readers[wiring.slot_of(name)];
    }
    // Training has no use for packed weights, and needs their memory.
    if (grad_mode()) packed_.clear();
    const bool infers = !grad_mode() && !autocast_mode() && !replaces_a_weight(inputs);
    const std::vector<const Wiring::Step*> steps =
        plan(infers ? patterns_.order : file_order_, readers);

    Slots& slots = run.slots;
    slots.values = weights_for_a_run();
    for (const Initializer& weight : graph.initializers) slots.types.push_back(weight.type);
    slots.values.resize(readers.size());
    slots.types.resize(readers.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const bool required = i < wiring.inputs.size();
      const Port& port =
          required ? wiring.inputs[i] : wiring.optional_inputs[i - wiring.inputs.size()];
      const std::size_t slot = wiring.slot_of(port.name);
      if (!inputs[i].defined() && !(required && readers[slot] > 0)) continue;
      check_input(inputs[i], port);
      slots.values[slot] = widen<T>(labelled(inputs[i], port.name));
      slots.types[slot] = port.type;
    }
    Shortcuts<T> shortcuts(run, patterns_, packed_);
    for (const Wiring::Step* step : steps) {
      if (!run.done[step->operation] && is_taken(*step, slots)) {
        if (infers) shortcuts.try_at(*step);
        if (!run.done[step->operation]) execute(*step, run);
      }
      // Let go of each input after its last reader, so that its memory can be reused.
      for (const std::size_t slot : step->inputs) {
        if (slot == none || --readers[slot] > 0) continue;
        if (infers) run.spare.offer(slots.values[slot]);
        slots.values[slot] = {};
      }
    }
    std::vector<Result> results;
    results.reserve(wanted.size());
    for (const std::string& name : wanted) {
      const std::size_t slot = wiring.slot_of(name);
      const AnyVariable value = widen<T>(slots.values[slot]);
      check(value.defined(), "onnx: ", json_string(name), " lies in a branch that was not taken");
      results.push_back(
          {run.spare.trimmed(value), narrow_type_or(slots.types[slot], dtype_in(value))});
    }
    return results;
  }

  Graph graph;
  Wiring wiring;
  /// The initializers, as named leaves. Narrow ones stay so until `widen_weight`.
  std::vector<AnyVariable> weights;

 private:
  static constexpr std::size_t none = Wiring::none;

  [[nodiscard]] bool replaces_a_weight(const std::vector<AnyVariable>& inputs) const {
    for (std::size_t i = wiring.inputs.size(); i < inputs.size(); ++i) {
      if (inputs[i].defined()) return true;
    }
    return false;
  }

  static void convert(RawTensor& tensor) {
    tensor = detail::converted(tensor, computed_type(tensor.dtype));
  }

  static DType computed_type(DType dtype) {
    return is_floating(dtype) ? dtype_of<T> : widened(dtype);
  }

  /// A gradient needs the digits of `T`, so a run that records a graph widens the parameters.
  [[nodiscard]] std::vector<AnyVariable> weights_for_a_run() const {
    const std::scoped_lock lock(widening_);
    std::vector<AnyVariable> all = weights;
    for (AnyVariable& weight : all) {
      Node& leaf = *node_of(weight);
      if (grad_mode() && leaf.requires_grad()) widen_weight<T>(leaf);
      if (!is_narrow(leaf.value.dtype)) continue;
      // A leaf of the run's own, since a run on another thread may widen the weight meanwhile.
      weight = any_leaf(leaf.value);
      node_of(weight)->name = leaf.name;
    }
    return all;
  }

  void make_weights() {
    std::vector<bool> is_setting(wiring.names.size());
    std::vector<bool> is_kernel(wiring.names.size());
    for (auto step = wiring.steps.rbegin(); step != wiring.steps.rend(); ++step) {
      const Operator<T>& row = *rows_[step->operation];
      for (std::size_t i = 0; i < step->inputs.size(); ++i) {
        const std::size_t slot = step->inputs[i];
        if (slot == none) continue;
        // A setting may reach its node through Identity.
        const bool passed_on = row.name == "Identity" && is_setting[step->outputs[0]];
        if (i >= row.first_setting || passed_on) is_setting[slot] = true;
        if (i == 1 && row.name == "Conv") is_kernel[slot] = true;
      }
    }
    for (Initializer& initializer : graph.initializers) {
      RawTensor value = std::exchange(initializer.value, {});
      if (!is_narrow(value.dtype)) convert(value);
      // The convolution reads a weight fastest with its outputs innermost.
      if (is_kernel[weights.size()] && value.shape.rank() == 4) {
        value = copy_with_strides(value, strides_in_order(value.shape, {2, 3, 1, 0}));
      }
      const bool learns = is_floating(value.dtype) && !is_float8(initializer.type) &&
                          value.shape.rank() > 0 && !is_setting[weights.size()];
      const NodePtr& leaf = node_of(weights.emplace_back(any_leaf(value)));
      leaf->name = initializer.name;
      // A weight that is still narrow is no Variable<T>, so it cannot take `requires_grad_`.
      if (learns) leaf->add = &add_gradients<T>;
    }
  }

  /// The steps that lead to the slots with readers. It adds their own reads to the counts.
  static std::vector<const Wiring::Step*> plan(const std::vector<const Wiring::Step*>& order,
                                               std::vector<std::size_t>& readers) {
    std::vector<const Wiring::Step*> needed;
    const auto is_read = [&](std::size_t slot) { return slot != none && readers[slot] > 0; };
    for (auto place = order.rbegin(); place != order.rend(); ++place) {
      const Wiring::Step* const step = *place;
      if (std::none_of(step->outputs.begin(), step->outputs.end(), is_read)) continue;
      needed.push_back(step);
      for (const std::size_t slot : step->inputs) {
        if (slot != none) ++readers[slot];
      }
    }
    std::reverse(needed.begin(), needed.end());
    return needed;
  }

  static void check_input(const AnyVariable& given, const Port& port) {
    const std::string input = text("onnx: input ", json_string(port.name));
    check(given.defined(), input, " is missing or undefined");
    const RawTensor& tensor = node_of(given)->value;
    const DType wide = computed_type(stored_type(port.type)->read_as);
    const DType own = narrow_type_or(port.type, wide);
    check(tensor.dtype == own || tensor.dtype == wide, input, " must hold ",
          own == wide ? "" : text(own, " or "), wide, ", not ", tensor.dtype);
    check(tensor.device().is_cpu(), input, " is on ", tensor.device(),
          ", but imported models run on the CPU only");
    if (!port.shape) return;
    const bool fits =
        std::equal(port.shape->begin(), port.shape->end(), tensor.shape.begin(), tensor.shape.end(),
                   [](Index stated, Index size) { return stated < 0 || stated == size; });
    check(fits, input, " is ", tensor.shape, ", but the model takes ", *port.shape,
          ", where -1 is any size");
  }

  /// A nameless constant goes by the input's name in scripts and pictures, on a leaf of its own.
  static AnyVariable labelled(const AnyVariable& given, const std::string& name) {
    const Node* const node = node_of(given).get();
    if (node == nullptr || !node->is_leaf() || node->requires_grad() || !node->title().empty()) {
      return given;
    }
    AnyVariable own = any_leaf(node->value);
    node_of(own)->name = name;
    return own;
  }

  static Index inherited_type(DType result, const Slots& operands) {
    if (result == DType::boolean) return bool_type;
    for (std::size_t i = 0; i < operands.values.size(); ++i) {
      const AnyVariable& operand = operands.values[i];
      if (operand.defined() && dtype_in(operand) == result) return operands.types[i];
    }
    return result == DType::int64 ? int64_type : float_type;
  }

  /// False for a node in a branch that is not taken.
  [[nodiscard]] bool is_taken(const Wiring::Step& step, const Slots& slots) const {
    if (graph.operations[step.operation].guard.empty()) return true;
    const AnyVariable& guard = slots.values[step.inputs.back()];
    if (!guard.defined()) return false;
    // The If itself refuses a condition of any other size.
    const Variable<bool> holds = guard.as<bool>();
    return holds.numel() == 1 && holds.item();
  }

  void execute(const Wiring::Step& step, Run<T>& run) const {
    const Operation& operation = graph.operations[step.operation];
    Slots& slots = run.slots;
    Slots operands = run.inputs_of(step);
    // Gather widens only the rows that it takes from a table.
    for (std::size_t i = operation.type == "Gather" ? 1 : 0; i < operands.values.size(); ++i) {
      operands.values[i] = widen<T>(operands.values[i]);
    }
    Call<T> call = run.call(step, operands);
    try {
      const AnyVariable first = rows_[step.operation]->run(call);
      call.outputs[0] = first;
    } catch (const Error& error) {
      fail("onnx: ", operation, ": ", error.what());
    }
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const std::size_t slot = step.outputs[i];
      if (slot == none) continue;
      const AnyVariable& output = call.outputs[i];
      const Index stated = call.output_types[i];
      slots.types[slot] = stated != 0 ? stated : inherited_type(dtype_in(output), operands);
      slots.values[slot] = wrapped(output, slots.types[slot]);
      const NodePtr& result = node_of(slots.values[slot]);
      // An operand that was only passed on keeps its own name.
      const auto is_result = [&](const AnyVariable& operand) { return node_of(operand) == result; };
      if (std::none_of(operands.values.begin(), operands.values.end(), is_result)) {
        result->name = operation.outputs[i];
      }
    }
  }

  /// Each operation's operator.
  std::vector<const Operator<T>*> rows_;
  std::vector<const Wiring::Step*> file_order_;
  Patterns patterns_;
  mutable PackedStore packed_;
  mutable std::mutex widening_;
};

}  // namespace tinytensor::detail::onnx
