// What the normalising ops share: the calls of their kernels, and their rule written with ops.
#pragma once

#include <cstddef>
#include <string_view>

#include "tinytensor/backend/cpu/norm.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/reduce.hpp"

namespace tinytensor::detail {

/// Refuses a tensor that is present and has another shape.
inline void check_optional(std::string_view op, std::string_view name, const RawTensor& tensor,
                           const Shape& expected, const Shape& input) {
  check(!tensor.defined() || tensor.shape == expected, op, ": input ", input, " needs a ", name,
        " of shape ", expected, ", not ", tensor.shape);
}

/// The gradients of a norm's operands; those that nobody needs are undefined.
template <class T>
struct NormGradients {
  Tensor<T> input;
  Tensor<T> weight;
  Tensor<T> bias;
};

/// What a norm's forward kernel leaves for the backward one. The matrices are dense.
template <class T>
struct NormStatistics {
  Index rows = 0;
  Index columns = 0;
  Tensor<T> mean{};
  Tensor<T> scale{};

  [[nodiscard]] kernel::Norm<T> forward(const Tensor<T>& out, const Tensor<T>& in,
                                        const Tensor<T>& weight, const Tensor<T>& bias,
                                        double eps) const {
    return {rows,
            columns,
            out.mutable_data(),
            in.data(),
            weight.data(),
            bias.data(),
            mean.mutable_data(),
            scale.mutable_data(),
            eps};
  }

  [[nodiscard]] kernel::NormGradient<T> backward(const NormGradients<T>& out,
                                                 const Tensor<T>& upstream, const Tensor<T>& in,
                                                 const Tensor<T>& weight) const {
    return {rows,
            columns,
            out.input.mutable_data(),
            out.weight.mutable_data(),
            out.bias.mutable_data(),
            upstream.data(),
            in.data(),
            weight.data(),
            mean.data(),
            scale.data()};
  }
};

/// A norm's backward rule. Its input is operand 0, and its bias follows its weight.
template <class T>
struct NormRule {
  Backward<T>& op;
  std::size_t weight;
  /// The input as the rule sees it, the dimensions of that over which it measures, and the shape
  /// under which the weight and bias broadcast against it.
  Shape shape;
  Dims dims;
  Shape affine;

  /// Room for the gradients that are needed. The input's is `spare`, unless that is null.
  [[nodiscard]] NormGradients<T> allocate(const Tensor<T>& in,
                                          const RawTensor* spare = nullptr) const {
    const auto room = [&](std::size_t operand) {
      return op.needs(operand) ? empty<T>(op.shape(operand), in.device()) : Tensor<T>();
    };
    Tensor<T> for_input;
    if (op.needs(0)) for_input = spare != nullptr ? typed<T>(*spare) : empty_like(in);
    return {for_input, room(weight), room(weight + 1)};
  }

  void give_fused(const NormGradients<T>& gradients) const {
    if (op.needs(0)) op.give_fused(0, gradients.input);
    if (op.needs(weight)) op.give_fused(weight, gradients.weight);
    if (op.needs(weight + 1)) op.give_fused(weight + 1, gradients.bias);
  }

  /// Gives the weight and the bias their gradients, and returns that of the standardised input `y`.
  [[nodiscard]] Variable<T> through_affine(const Variable<T>& y) const {
    const Variable<T> grad = in_shape(op.grad, shape);
    if (op.needs(weight)) op.give(weight, in_shape(sum_to(grad * y, affine), op.shape(weight)));
    if (op.needs(weight + 1)) {
      op.give(weight + 1, in_shape(sum_to(grad, affine), op.shape(weight + 1)));
    }
    return op.has(weight) ? grad * in_shape(op.input(weight), affine) : grad;
  }

  /// The whole rule, for when its result is to be differentiated. The distances are first
  /// multiplied by the forward pass's scales, as constants, so that their squares cannot overflow.
  void give_with_ops(const Tensor<T>& scales, double eps, bool centered) const {
    const auto center = [&](const Variable<T>& x) {
      return centered ? x - mean(x, dims, true) : x;
    };
    const Tensor<T> unit = reshaped(scales, Reduction{dims}.result_shape({}, shape, true));
    const Variable<T> distance = center(in_shape(op.input(0), shape)) * unit;
    const Variable<T> near_one = rsqrt(mean(distance * distance, dims, true) + unit * eps * unit);
    const Variable<T> scale = near_one * unit;
    const Variable<T> y = distance * near_one;
    const Variable<T> grad = through_affine(y);
    if (!op.needs(0)) return;
    op.give(0, in_shape((center(grad) - y * mean(grad * y, dims, true)) * scale, op.shape(0)));
  }
};

}  // namespace tinytensor::detail
