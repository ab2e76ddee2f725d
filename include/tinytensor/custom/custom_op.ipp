// Defines what custom_op.hpp declares.
#pragma once

#include <span>
#include <utility>

#include "tinytensor/custom/custom_node.hpp"
#include "tinytensor/custom/custom_op.hpp"
#include "tinytensor/custom/outside_calls.hpp"
#include "tinytensor/custom/test_part.hpp"
#include "tinytensor/ops/elementwise.hpp"  // defines add_gradients

namespace tinytensor::detail {

TINYTENSOR_DEFINE NodePtr call_custom_op(const UntypedOp& op, std::span<const NodePtr> operands,
                                         Node::Adder adder) {
  if (codegen::make_custom_op_part == nullptr) {
    codegen::make_custom_op_part = &codegen::CustomOpPart::make;
  }
  Declaration declared = op.declaration();
  KernelTensors tensors = run_forward(declared, op, operands);
  if (grad_mode()) {
    return CustomNode::make(std::move(declared), op, std::move(tensors), operands, adder);
  }
  if (!inside_kernel()) OutsideCalls::note(op, declared, tensors);
  return make_leaf(tensors.output);
}

}  // namespace tinytensor::detail
