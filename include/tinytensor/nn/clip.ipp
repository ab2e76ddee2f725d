// Defines what clip.hpp declares.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>

#include "tinytensor/nn/clip.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor {
namespace detail {

/// Calls `change` on each gradient, and notes the clipping beside it, so that `generate_test` can
/// repeat it.
template <class T, class Change>
void clip_each(const std::vector<Variable<T>>& parameters, double limit, double norm_type,
               const RawTensor& norm, const Change& change) {
  // A gradient that is clipped over and over counts as changed by hand.
  constexpr std::size_t most_clippings = 8;
  const Shared<Clipping> clipping(new Clipping);
  clipping->limit = limit;
  clipping->norm_type = norm_type;
  clipping->norm = norm;
  clipping->time = next_timestamp();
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

/// The norm of several tensors, taken as one vector. There is at least one.
template <class T>
Tensor<T> joint_norm(const std::vector<Tensor<T>>& parts, double power) {
  const Device device = parts[0].device();
  const auto norm_of = [&](const auto& prepared) {
    Tensor<T> total = zeros<T>({}, device);
    for (const Tensor<T>& part : parts) {
      const Tensor<T> x = prepared(part);
      total = total + sum(power == 2 ? x * x : pow(abs(x), power)).to(device);
    }
    return pow(total, 1 / power);
  };
  if (device.is_cpu() && !std::isinf(power)) {
    Tensor<T> plain = norm_of([](const Tensor<T>& x) { return x; });
    if (!std::isinf(plain.item())) return plain;
  }
  Tensor<T> largest = zeros<T>({}, device);
  for (const Tensor<T>& part : parts) largest = maximum(largest, amax(abs(part)).to(device));
  if (std::isinf(power)) return largest;
  // A float's square overflows from 2e19 on, and an infinite norm would zero every gradient. In
  // units of the largest element nothing overflows. A GPU always takes this way, and need not wait.
  const Tensor<T> unit = clamp(largest, 1, std::numeric_limits<T>::max());
  return norm_of([&](const Tensor<T>& x) { return x / unit.to(x.device()); }) * unit;
}

}  // namespace detail

namespace nn::utils {

template <Floating T>
Tensor<T> clip_grad_norm_(const std::vector<Variable<T>>& parameters, double max_norm,
                          const ClipGradNormOptions& options) {
  const double power = options.norm_type;
  detail::check(max_norm >= 0 && power > 0, "clip_grad_norm_: max_norm ", max_norm,
                " must be at least 0, and norm_type ", power, " above 0");
  std::vector<Tensor<T>> gradients;
  gradients.reserve(parameters.size());
  for (const Variable<T>& parameter : parameters) {
    if (parameter.grad().numel() > 0) gradients.push_back(parameter.grad());
  }
  if (gradients.empty()) return zeros<T>({});
  const Tensor<T> total = detail::joint_norm(gradients, power);
  if (options.error_if_nonfinite) {
    detail::check(std::isfinite(static_cast<double>(total.item())),
                  "clip_grad_norm_: the norm is not finite");
  }
  // The factor stays a tensor, so that nothing waits for a GPU.
  const Tensor<T> factor = minimum(max_norm / (total + 1e-6), ones_like(total));
  const bool within = factor.device().is_cpu() && factor.item() == 1;
  detail::clip_each(parameters, max_norm, power, detail::raw(total), [&](const Tensor<T>& grad) {
    if (!within) copy_(grad, grad * factor.to(grad.device()));
  });
  return total.clone();
}

template <Floating T>
void clip_grad_value_(const std::vector<Variable<T>>& parameters, double clip_value) {
  detail::check(clip_value >= 0, "clip_grad_value_: ", clip_value, " must be at least 0");
  const auto bound = static_cast<T>(clip_value);
  detail::clip_each(parameters, clip_value, 0, {},
                    [&](const Tensor<T>& grad) { copy_(grad, clamp(grad, -bound, bound)); });
}

}  // namespace nn::utils
}  // namespace tinytensor
