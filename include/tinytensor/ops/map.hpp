// Element-wise work and copies on Tensors, which the ops' forward functions are built from.
#pragma once

#include <array>
#include <concepts>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/backend/cpu/copy.hpp"
#include "tinytensor/backend/cpu/map.hpp"
#include "tinytensor/backend/launch.hpp"

namespace tinytensor::detail {

/// The result of a map, and how its kernel is to read the inputs. The result keeps the memory order
/// of the first input that is not broadcast, so channels-last data stays channels-last.
struct MapPlan {
  RawTensor out;
  std::array<kernel::MapInput, kernel::max_map_inputs> inputs;
  kernel::MapData data;

  TINYTENSOR_NOINLINE MapPlan(std::string_view op, DType dtype, const RawTensor* spare,
                              std::initializer_list<const RawTensor*> operands) {
    Shape shape;
    for (const RawTensor* operand : operands) shape = broadcast_shapes(op, shape, operand->shape);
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
    const bool fits =
        spare != nullptr && spare->shape == shape && same_layout(shape, spare->strides, strides);
    out = fits ? *spare : RawTensor::allocate(dtype, shape, strides, (*operands.begin())->device());
    data = {shape,         out.mutable_data(), strides, dtype == DType::boolean,
            inputs.data(), operands.size()};
  }

  static bool is_broadcast(const Shape& shape, const Shape& strides) {
    for (int d = 0; d < shape.rank(); ++d) {
      if (shape[d] != 1 && strides[d] == 0) return true;
    }
    return false;
  }
};

/// As `map`. The result takes the place of the operand `spare`, unless that is null or lies
/// differently.
template <class Result = void, class Function, class T, class... Others>
auto map_over(const RawTensor* spare, std::string_view op, const Function& function,
              const Tensor<T>& first, const Tensor<Others>&... others) {
  static_assert(((std::same_as<Others, T> || std::same_as<Others, bool>)&&...));
  using Out = std::conditional_t<std::is_void_v<Result>, T, Result>;
  using Lane = std::conditional_t<std::same_as<T, bool>, float, T>;
  MapPlan plan(op, dtype_of<Out>, spare, {&raw(first), &raw(others)...});
  launch(first.device(), kernel::Map<Lane, Function, 1 + sizeof...(Others)>{function, plan.data});
  return typed<Out>(std::move(plan.out));
}

/// `function` of each set of matching elements, with broadcasting. It is given packs of the first
/// operand's type; the others have that type or are bool, and are then 0 or 1. The result has that
/// type too, unless `Result` is bool.
template <class Result = void, class Function, class... Elements>
auto map(std::string_view op, const Function& function, const Tensor<Elements>&... operands) {
  return map_over<Result>(nullptr, op, function, operands...);
}

/// Writes `source`, broadcast, into `target`. They are on one device and do not overlap.
template <class T>
TINYTENSOR_NOINLINE void copy_into(const Tensor<T>& target, const Tensor<T>& source) {
  launch(target.device(), Copy::between(raw(target), raw(source)));
}

/// `copy_into`, for a target that outlives the op, such as a weight.
template <class T>
TINYTENSOR_NOINLINE void write_in_place(const Tensor<T>& target, const Tensor<T>& source) {
  Copy copy = Copy::between(raw(target), raw(source));
  copy.in_place = true;
  launch(target.device(), copy);
}

/// The tensor itself if it lies at these dense strides, and otherwise a copy that does.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> with_strides(const Tensor<T>& tensor, const Shape& strides) {
  if (same_layout(raw(tensor).shape, raw(tensor).strides, strides)) return tensor;
  Tensor<T> copy = empty_strided<T>(tensor.shape(), strides, tensor.device());
  copy_into(copy, tensor);
  return copy;
}

// Each of these copies only if it must, on all threads.

template <class T>
TINYTENSOR_NOINLINE Tensor<T> row_major(const Tensor<T>& tensor) {
  return tensor.is_contiguous() ? tensor : with_strides(tensor, row_major_strides(tensor.shape()));
}

/// Without gaps or repeats, in the tensor's own memory order.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> dense(const Tensor<T>& tensor) {
  return with_strides(tensor, dense_strides_like(raw(tensor).shape, raw(tensor).strides));
}

template <class T>
TINYTENSOR_NOINLINE Tensor<T> channels_last(const Tensor<T>& images) {
  return with_strides(images, channels_last_strides(images.shape()));
}

}  // namespace tinytensor::detail
