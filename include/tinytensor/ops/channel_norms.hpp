// The norms that measure within each channel of a sample, or across neighbouring channels.
#pragma once

#include <cstdint>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/batch_norm.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/in_place.hpp"
#include "tinytensor/ops/layer_norm.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/statistics.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// The options of `instance_norm`.
struct InstanceNormOptions {
  /// Normalises by the input's statistics, and updates the running ones if they are given.
  bool use_input_stats = true;
  /// The batch's share in the new running statistics.
  double momentum = 0.1;
  /// Added to the variance before its square root is taken.
  double eps = 1e-5;
};

/// The options of `local_response_norm`.
struct LocalResponseNormOptions {
  /// Multiplies the mean square.
  double alpha = 1e-4;
  /// The power to which the divisor is raised.
  double beta = 0.75;
  /// Added to the scaled mean square.
  double k = 1;
};

namespace detail {

/// Throws unless the operands of `instance_norm` fit together.
void check_instance_norm(const Shape& input, const AnyOperand& mean, const AnyOperand& variance,
                         const AnyOperand& weight, const AnyOperand& bias, bool use_input_stats);

/// Moves a running statistic towards the mean of `instances`, which is [batch, channels].
template <class T, class Wide>
void track_instances(const Tensor<T>& running, const Tensor<Wide>& instances, double momentum) {
  copy_(running, cast<T>(cast<Wide>(running) * (1 - momentum) + mean(instances, 0) * momentum));
}

}  // namespace detail

/// Gives each channel of each [C, ...] sample mean 0 and variance 1, and then applies a weight and
/// a bias for each channel. Running statistics are updated in place. `{}` leaves a tensor out.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<ElementOf<X>>,
          OperandLike<X> Bias = Tensor<ElementOf<X>>>
auto instance_norm(const X& input, const Tensor<ElementOf<X>>& running_mean = {},
                   const Tensor<ElementOf<X>>& running_var = {}, const Weight& weight = {},
                   const Bias& bias = {}, const InstanceNormOptions& options = {}) {
  detail::check_instance_norm(input.shape(), running_mean, running_var, weight, bias,
                              options.use_input_stats);
  if (!options.use_input_stats) {
    return batch_norm(input, running_mean, running_var, weight, bias, {.eps = options.eps});
  }
  auto out = group_norm(input, input.size(1), weight, bias, {.eps = options.eps});
  if (running_mean.defined() && input.numel() > 0) {
    // A variance can be too large for float, though its share of the running one is not.
    const auto rows = flatten(cast<double>(detail::value_of(input)), 2);
    detail::track_instances(running_mean, mean(rows, 2), options.momentum);
    detail::track_instances(running_var, var(rows, 2), options.momentum);
  }
  return out;
}

/// Divides each element of [N, C, ...] by `(k + alpha * m) ^ beta`, where `m` is the mean square of
/// the `size` channels around it.
template <FloatingOperand X>
X local_response_norm(const X& input, Integer size, const LocalResponseNormOptions& options = {}) {
  detail::check(input.dim() >= 3, "local_response_norm: input ", input.shape(),
                " must be [batch, channels, ...], with 3 dimensions or more");
  detail::check(size > 0, "local_response_norm: size ", size, " must be positive");
  if (input.numel() == 0) return input;
  // In double, the squares cannot overflow.
  const auto x = cast<double>(flatten(input, 2));
  const auto squares = pad(x * x, {0, 0, size / 2, (size - 1) / 2});
  auto sums = narrow(squares, 1, 0, x.size(1));
  for (std::int64_t i = 1; i < size; ++i) sums = sums + narrow(squares, 1, i, x.size(1));
  const auto out = x / pow(sums * (options.alpha / size) + options.k, options.beta);
  // PyTorch's steps include a `pow` and, for images, an `avg_pool3d`, which autocast may widen.
  const bool widens = detail::autocast_mode() && (input.device().is_cuda() || input.dim() > 3);
  return reshape(widens ? cast<ElementOf<X>>(out) : type_as(out, input), input.shape());
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/channel_norms.ipp"
#endif
