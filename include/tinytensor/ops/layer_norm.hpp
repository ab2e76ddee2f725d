// The norms that measure within each sample: layer, RMS and group norm.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/norm_statistics.hpp"

namespace tinytensor {

/// For `layer_norm` and `group_norm`.
struct NormOptions {
  /// Added to the variance before its square root is taken.
  double eps = 1e-5;
};

/// The options of `rms_norm`.
struct RMSNormOptions {
  /// By default, the machine epsilon of the element type.
  std::optional<double> eps = {};
};

namespace detail {

/// layer_norm, and rms_norm, which has no bias and does not subtract the mean.
struct LayerNorm {
  static constexpr std::size_t required = 1;
  OpType type;
  Shape normalized_shape;
  double eps;
  NormStatistics statistics{};

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] bool centered() const { return type == OpType::layer_norm; }
};

struct GroupNorm {
  static constexpr OpType type = OpType::group_norm;
  static constexpr std::size_t required = 1;
  Index groups;
  double eps;
  NormStatistics statistics{};

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// Gives the last dimensions, whose sizes are `normalized_shape`, mean 0 and variance 1, and then
/// applies a weight and a bias of that shape. `{}` leaves either out.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<ElementOf<X>>,
          OperandLike<X> Bias = Tensor<ElementOf<X>>>
auto layer_norm(const X& input, const Dims& normalized_shape, const Weight& weight = {},
                const Bias& bias = {}, const NormOptions& options = {}) {
  return detail::apply(detail::LayerNorm{OpType::layer_norm, normalized_shape, options.eps}, input,
                       weight, bias);
}

/// Divides by the root mean square of the last dimensions, and then applies a weight.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<ElementOf<X>>>
auto rms_norm(const X& input, const Dims& normalized_shape, const Weight& weight = {},
              const RMSNormOptions& options = {}) {
  using T = ElementOf<X>;
  const double eps = options.eps.value_or(std::numeric_limits<detail::Widened<T>>::epsilon());
  return detail::apply(detail::LayerNorm{OpType::rms_norm, normalized_shape, eps}, input, weight,
                       Tensor<T>());
}

/// Gives each group of channels of each [C, ...] sample mean 0 and variance 1, and then applies a
/// weight and a bias for each channel.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<ElementOf<X>>,
          OperandLike<X> Bias = Tensor<ElementOf<X>>>
auto group_norm(const X& input, Integer num_groups, const Weight& weight = {},
                const Bias& bias = {}, const NormOptions& options = {}) {
  return detail::apply(detail::GroupNorm{num_groups, options.eps}, input, weight, bias);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/layer_norm.ipp"
#endif
