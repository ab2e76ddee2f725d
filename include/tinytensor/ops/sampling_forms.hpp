// Exponential noise, and the Gumbel softmax that is made from it.
#pragma once

#include <cstdint>
#include <limits>

#include "tinytensor/ops/extremes.hpp"
#include "tinytensor/ops/in_place.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/sampling.hpp"
#include "tinytensor/ops/scatter.hpp"
#include "tinytensor/ops/softmax.hpp"
#include "tinytensor/tensor/factory_forms.hpp"

namespace tinytensor {

/// Draws each element of `target` from an exponential distribution with mean `1 / rate`.
template <FloatingOperand X>
void exponential_(const X& target, double rate = 1, Generator& generator = default_generator()) {
  using T = ElementOf<X>;
  const auto& tensor = detail::outside_graph("exponential_", target);
  detail::check(rate > 0, "exponential_: the rate ", rate, " must be positive");
  const auto drawn = cast<T>(log1p(-rand_like<double>(target, generator)) / -rate);
  // Callers divide by a draw or take its logarithm, so none is zero.
  const auto positive = clamp(drawn, std::numeric_limits<T>::min());
  detail::overwrite_with("exponential_", tensor, detail::raw(positive));
}

/// The options of `gumbel_softmax`.
struct GumbelSoftmaxOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The temperature. The lower it is, the closer a sample is to one-hot.
  double tau = 1;
  /// Makes the sample one-hot, with the gradient of the soft one.
  bool hard = false;
  /// The dimension of the classes.
  std::int64_t dim = -1;
};

/// A differentiable sample from the distribution `softmax(logits)`.
template <FloatingOperand X>
X gumbel_softmax(const X& logits, const GumbelSoftmaxOptions& options = {},
                 Generator& generator = default_generator()) {
  const auto noise = empty<ElementOf<X>>(logits.shape(), logits.device());
  exponential_(noise, 1, generator);
  X soft = softmax((logits - log(noise)) / options.tau, options.dim);
  if (!options.hard) return soft;
  const auto values = detail::value_of(soft);
  const auto hard = scatter(zeros_like(values), options.dim, argmax(values, options.dim, true), 1);
  return hard + (soft - values);
}

}  // namespace tinytensor
