// Gradient clipping.
#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include "tinytensor/ops/ops.hpp"

namespace tinytensor::detail {

/// Calls `change` on each gradient, and leaves word of the clipping with it for `generate_test`.
template <class T, class Change>
void clip_each(const std::vector<Variable<T>>& parameters, double limit, double norm_type,
               const RawTensor& norm, const Change& change) {
  // A gradient that is clipped over and over counts as changed by hand.
  constexpr std::size_t most_clippings = 8;
  const Shared<Clipping> clipping(new Clipping);
  clipping->limit = limit;
  clipping->norm_type = norm_type;
  clipping->norm = norm;
  clipping->ticket = next_ticket();
  for (const Variable<T>& parameter : parameters) {
    const Tensor<T> grad = parameter.grad();
    if (grad.numel() == 0) continue;
    LeafGradient& stored = *node_of(parameter)->leaf;
    const bool untouched = stored.written == Stamp::of(stored.value);
    change(grad);
    ++clipping->gradients;
    if (!untouched || stored.clippings.size() == most_clippings) {
      stored.written = {};
      continue;
    }
    stored.clippings.push_back(clipping);
    stored.written = Stamp::of(stored.value);
  }
}

}  // namespace tinytensor::detail

namespace tinytensor::nn::utils {

/// The options of `clip_grad_norm_`.
struct ClipGradNormOptions {
  /// Any positive number, or infinity for the largest magnitude.
  double norm_type = 2;
  /// Throws, before any gradient is changed, if the norm is NaN or infinite.
  bool error_if_nonfinite = false;
};

/// Scales the gradients, taken as one vector, down to a norm of at most `max_norm`. Returns the
/// norm that they had. Parameters without a gradient are passed over.
template <Floating T = float>
Tensor<T> clip_grad_norm_(const std::vector<Variable<T>>& parameters, double max_norm,
                          const ClipGradNormOptions& options = {}) {
  const double power = options.norm_type;
  detail::check(max_norm >= 0 && power > 0, "clip_grad_norm_: max_norm ", max_norm,
                " must be at least 0, and norm_type ", power, " above 0");
  Tensor<T> total;
  for (const Variable<T>& parameter : parameters) {
    const Tensor<T> grad = parameter.grad();
    if (grad.numel() == 0) continue;
    if (!total.defined()) total = zeros<T>({}, grad.device());
    if (std::isinf(power)) {
      total = maximum(total, amax(abs(grad)).to(total.device()));
    } else {
      total = total + sum(power == 2 ? grad * grad : pow(abs(grad), power)).to(total.device());
    }
  }
  if (!total.defined()) return zeros<T>({});
  if (!std::isinf(power)) total = pow(total, 1 / power);
  if (options.error_if_nonfinite) {
    detail::check(std::isfinite(total.item()), "clip_grad_norm_: the norm is not finite");
  }
  // The factor stays a tensor, so that nothing waits for a GPU.
  const Tensor<T> factor = minimum(max_norm / (total + 1e-6), ones_like(total));
  const bool within = factor.device().is_cpu() && factor.item() == 1;
  detail::clip_each(parameters, max_norm, power, detail::raw(total), [&](const Tensor<T>& grad) {
    if (!within) detail::copy_into(grad, grad * factor.to(grad.device()));
  });
  return total.clone();
}

/// Clamps every element of the gradients to between `-clip_value` and `clip_value`.
template <Floating T = float>
void clip_grad_value_(const std::vector<Variable<T>>& parameters, double clip_value) {
  detail::check(clip_value >= 0, "clip_grad_value_: ", clip_value, " must be at least 0");
  const auto bound = static_cast<T>(clip_value);
  detail::clip_each(parameters, clip_value, 0, {}, [&](const Tensor<T>& grad) {
    detail::copy_into(grad, clamp(grad, -bound, bound));
  });
}

}  // namespace tinytensor::nn::utils
