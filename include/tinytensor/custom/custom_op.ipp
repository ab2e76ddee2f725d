// Defines what custom_op.hpp declares.
#pragma once

#include <mutex>
#include <utility>

#include "tinytensor/core/locks.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/custom/custom_node.hpp"
#include "tinytensor/custom/custom_op.hpp"
#include "tinytensor/custom/outside_calls.hpp"
#include "tinytensor/custom/test_part.hpp"
#include "tinytensor/custom/updated_inputs.hpp"
#include "tinytensor/ops/elementwise.hpp"  // defines add_gradients

namespace tinytensor::detail {

// Copying or destroying a kernel runs the user's code, so neither happens under the lock.
TINYTENSOR_DEFINE Shared<Definition> definition_of(const UntypedOp& op) {
  if (codegen::make_custom_op_part == nullptr) {
    codegen::make_custom_op_part = &codegen::CustomOpPart::make;
  }
  Shared<Definition>& of_forward = op.lifetime().definition;
  Shared<Definition>& of_backward = op.backward_lifetime().definition;
  Shared<Definition> known;
  {
    const std::lock_guard lock(mutex_of(Lock::custom_ops));
    if (of_forward == of_backward) known = of_forward;
  }
  if (known && op.declares(known->declared)) return known;
  known = Shared<Definition>(new Definition);
  known->declared = op.declaration();
  known->kernels = op.copy();
  Shared<Definition> old_forward;
  Shared<Definition> old_backward;
  const std::lock_guard lock(mutex_of(Lock::custom_ops));
  old_forward = of_forward;
  old_backward = of_backward;
  of_forward = known;
  of_backward = known;
  return known;
}

TINYTENSOR_DEFINE List<NodePtr> call_custom_op(const UntypedOp& op, Span<const NodePtr> operands,
                                               bool variables) {
  const Shared<Definition> definition = definition_of(op);
  const Declaration& declared = definition->declared;
  List<RawTensor> inputs;
  for (const NodePtr& operand : operands) {
    check(operand != nullptr, declared.name, ": input ", inputs.size(), " is undefined");
    inputs.push_back(operand->value);
  }
  const auto run = [&] {
    return Shared<CustomCall>(new CustomCall(definition, run_forward(declared, op, inputs)));
  };
  Shared<CustomCall> call;
  List<NodePtr> as_before;
  const bool updates = !declared.updates.empty();
  if (updates) {
    const bool may_be_checked = !inside_kernel() && !definition->has_trained &&
                                (grad_mode() || OutsideCalls::wants_another_step(declared));
    const UpdatedInputs state(declared, operands, may_be_checked);
    call = run();
    as_before = state.finish(*call);
    operands = as_before;
  } else {
    call = run();
  }
  if (flow_observer != nullptr) {
    for (const RawTensor& result : call->tensors.results)
      flow_observer->on_result(result, operands);
  }
  const bool in_graph = variables && grad_mode() && !declared.adders.empty();
  // An update matters even if the graph never uses the call's result.
  if ((updates || !in_graph) && !inside_kernel()) OutsideCalls::note(op, *call, operands);
  if (in_graph) return CustomNode::make_all(call, operands);
  List<NodePtr> leaves;
  for (const RawTensor& result : call->tensors.results) leaves.push_back(make_leaf(result));
  return leaves;
}

}  // namespace tinytensor::detail
