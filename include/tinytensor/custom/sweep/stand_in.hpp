// Presents a finished case as a call in a graph, which the record and the prober can read.
#pragma once

#include <cstddef>

#include "tinytensor/custom/probes/prober.hpp"
#include "tinytensor/custom/sweep/case.hpp"

namespace tinytensor::detail::sweeping {

/// Gives tensors of the right shapes. The user's kernels run only where they are guarded.
template <class = void>
struct IdleKernels final : Kernels {
  List<RawTensor> results;

  void forward(KernelTensors& tensors) const override { tensors.results = results; }

  [[nodiscard]] List<RawTensor> backward(const KernelTensors& tensors,
                                         const List<RawTensor>& /*grads*/) const override {
    List<RawTensor> gradients;
    for (const RawTensor& input : tensors.inputs) {
      if (is_floating(input.dtype)) gradients.push_back(input);
    }
    return gradients;
  }
};

/// The tensor that the first run to get so far left in a slot.
template <class = void>
RawTensor first_in(const Case& each, std::size_t slot) {
  for (const Run& run : each.runs) {
    if (run.tensors[slot].defined()) return run.tensors[slot];
  }
  return {};
}

/// A node for each result. `differentiable` goes by input.
template <class Unused = void>
List<NodePtr> stand_in_for(const Subject& subject, const Case& each,
                           const List<bool>& differentiable) {
  const Slots slots = slots_of(subject, each);
  auto* const idle = new IdleKernels<Unused>;
  const Shared<Kernels> kernels(idle);
  const Shared<Definition> op(new Definition);
  op->declared = subject.op->declared;
  op->kernels = kernels;
  for (std::size_t r = 0; r < slots.results; ++r) {
    const RawTensor result = first_in(each, r);
    idle->results.push_back(result.defined() ? result
                                             : RawTensor::allocate(DType::float32, {0}, {}));
  }
  List<NodePtr> leaves;
  for (std::size_t i = 0; i < slots.inputs; ++i) {
    leaves.push_back(make_leaf(contiguous(each.inputs[i])));
    leaves[i]->name = text("input", i);
    // Each leaf has one consumer, so nothing is ever added.
    // NOLINTNEXTLINE(performance-unnecessary-value-param): it is a Node::Adder
    if (differentiable[i]) leaves[i]->add = [](NodePtr first, NodePtr) { return first; };
  }
  const Shared<CustomCall> call(new CustomCall(op, {"", each.inputs, {}, idle->results}));
  List<NodePtr> nodes;
  for (std::size_t r = 0; r < slots.results; ++r) {
    nodes.push_back(CustomNode::make(call, r, leaves));
    nodes[r]->name = slots.results == 1 ? "output" : text("output", r);
  }
  return nodes;
}

/// Cases of the same sizes as `each`, with the special values that suit the op (docs/probes.md).
template <class = void>
List<Case> with_special_values(const Subject& subject, const Case& each,
                               const List<bool>& differentiable) {
  const List<NodePtr> nodes = stand_in_for(subject, each, differentiable);
  std::size_t result = 0;
  while (result + 1 < nodes.size() && !nodes[result]->requires_grad()) ++result;
  List<record::Probe> probes;
  probing::ProbeLog log(probes);
  probing::Prober::run(*CustomNode::of(*nodes[result]), probing::ProbeSet::values, log);
  List<Case> cases;
  for (const record::Probe& probe : probes) {
    Case special{each.numbers, each.inputs, each.device, each.seed, probe.kind};
    special.grads.resize(nodes.size());
    if (probe.grad) special.grads[result] = probe.grad->value;
    for (std::size_t i = 0; i < special.inputs.size(); ++i) {
      if (probe.inputs[i]) special.inputs[i] = probe.inputs[i]->value;
      special.bytes += special.inputs[i].byte_count();
    }
    cases.push_back(special);
  }
  return cases;
}

}  // namespace tinytensor::detail::sweeping
