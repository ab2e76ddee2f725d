// The forms of dropout that drop whole channels, or that keep the mean and the variance.
#pragma once

#include <cmath>
#include <string_view>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/dropout.hpp"
#include "tinytensor/ops/support/spatial.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {
namespace detail {

/// A mask that differs only along the first `leading` dimensions of `x`.
template <Operand X>
Tensor<bool> draw_kept_along(const X& x, int leading, double p, Generator& generator) {
  const Shape shape = joined(part(x.shape(), 0, leading), filled(x.dim() - leading, 1));
  return draw_kept(shape, p, x.device(), generator);
}

/// `leading` counts the channels' dimension and those before it.
template <FloatingOperand X>
X drop_channels(std::string_view op, const X& x, int dimensions, int leading, double p,
                bool training, Generator& generator) {
  check_spatial(op, x.shape(), dimensions);
  check_drop_rate(op, p);
  if (!training || p == 0) return x;
  return detail::apply(Dropout{p}, x, expand(draw_kept_along(x, leading, p, generator), x.shape()));
}

template <FloatingOperand X>
X drop_to_saturation(std::string_view op, const X& x, int leading, double p, bool training,
                     Generator& generator) {
  check_drop_rate(op, p);
  if (!training || p == 0) return x;
  if (p == 1) return x * 0;
  // SELU tends to minus this for large negative inputs.
  constexpr double saturation = 1.7580993408473766;
  const double gain = 1 / std::sqrt((saturation * saturation * p + 1) * (1 - p));
  const auto kept = cast<Widened<ElementOf<X>>>(draw_kept_along(x, leading, p, generator));
  return type_as(in_float(x) * (kept * gain) + (kept - 1 + p) * (saturation * gain), x);
}

}  // namespace detail

/// As `dropout`, for whole channels of [N, C, L] or [C, L] sequences.
template <FloatingOperand X>
X dropout1d(const X& input, double p = 0.5, Flag training = true,
            Generator& generator = default_generator()) {
  return detail::drop_channels("dropout1d", input, 1, input.dim() - 1, p, training, generator);
}

/// As `dropout`, for whole channels of [N, C, H, W] images. As in PyTorch, an input of three
/// dimensions is taken for [N, C, L].
template <FloatingOperand X>
X dropout2d(const X& input, double p = 0.5, Flag training = true,
            Generator& generator = default_generator()) {
  return detail::drop_channels("dropout2d", input, 2, 2, p, training, generator);
}

/// As `dropout`, for whole channels of [N, C, D, H, W] or [C, D, H, W] volumes.
template <FloatingOperand X>
X dropout3d(const X& input, double p = 0.5, Flag training = true,
            Generator& generator = default_generator()) {
  return detail::drop_channels("dropout3d", input, 3, input.dim() - 3, p, training, generator);
}

/// The dropout for SELU networks, which keeps a mean of 0 and a variance of 1. As in PyTorch,
/// `training` is false unless it is given.
template <FloatingOperand X>
X alpha_dropout(const X& input, double p = 0.5, Flag training = false,
                Generator& generator = default_generator()) {
  return detail::drop_to_saturation("alpha_dropout", input, input.dim(), p, training, generator);
}

/// As `alpha_dropout`, for whole channels of [N, C, ...].
template <FloatingOperand X>
X feature_alpha_dropout(const X& input, double p = 0.5, Flag training = false,
                        Generator& generator = default_generator()) {
  detail::check(!training || input.dim() >= 2, "feature_alpha_dropout: input ", input.shape(),
                " must be [batch, channels, ...]");
  return detail::drop_to_saturation("feature_alpha_dropout", input, 2, p, training, generator);
}

}  // namespace tinytensor
