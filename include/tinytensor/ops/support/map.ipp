// Defines what map.hpp declares.
#pragma once

#include <initializer_list>
#include <string_view>

#include "tinytensor/ops/support/map.hpp"

namespace tinytensor::detail {

inline bool is_broadcast(const Shape& shape, const Shape& strides) {
  for (int d = 0; d < shape.rank(); ++d) {
    if (shape[d] != 1 && strides[d] == 0) return true;
  }
  return false;
}

MapPlan::MapPlan(std::string_view op, DType dtype, const RawTensor* reusable,
                 std::initializer_list<const RawTensor*> operands) {
  Shape shape = (*operands.begin())->shape;
  for (const RawTensor* operand : operands) {
    if (operand->shape != shape) shape = broadcast_shapes(op, shape, operand->shape);
  }
  const Shape* model = nullptr;
  kernel::MapInput* input = inputs.data();
  for (const RawTensor* operand : operands) {
    *input = {operand->data(), broadcast_strides(operand->shape, operand->strides, shape),
              operand->dtype == DType::boolean};
    if (model == nullptr && !is_broadcast(shape, input->strides)) model = &input->strides;
    ++input;
  }
  check_shape(op, shape);
  const Shape strides = model ? dense_strides_like(shape, *model) : row_major_strides(shape);
  const bool fits = reusable != nullptr && reusable->shape == shape &&
                    same_layout(shape, reusable->strides, strides);
  out =
      fits ? *reusable : RawTensor::allocate(dtype, shape, strides, (*operands.begin())->device());
  data = {shape,         out.mutable_data(), strides, dtype == DType::boolean,
          inputs.data(), operands.size()};
}

}  // namespace tinytensor::detail
