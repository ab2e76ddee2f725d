// Defines what op_code.hpp declares.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_operands(OpType op, std::size_t required,
                                      std::span<const AnyOperand> tensors) {
  OperandCheck operand_check(op, required);
  for (const AnyOperand& tensor : tensors) operand_check.next(&tensor.value());
}

TINYTENSOR_DEFINE NodePtr run_node(OpNode* fresh, std::span<const AnyOperand> operands) {
  // Making a leaf may throw.
  std::unique_ptr<OpNode> owner(fresh);
  // Nearly every op has few operands, and then needs no allocation for the list.
  std::array<NodePtr, 3> few;
  List<NodePtr> many;
  NodePtr* nodes = few.data();
  if (operands.size() > few.size()) {
    many.resize(operands.size());
    nodes = many.data();
  }
  for (std::size_t i = 0; i < operands.size(); ++i) nodes[i] = operands[i].as_node();
  return OpNode::run(owner.release(), {nodes, operands.size()});
}

}  // namespace tinytensor::detail
