// Draws categories at random.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tinytensor/ops/order.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {
namespace detail {

/// Each row's running sums, relative to its largest weight so that they cannot overflow.
template <class T>
std::vector<double> running_weights(const std::vector<T>& weights, Index categories) {
  std::vector<double> sums;
  sums.reserve(weights.size());
  for (auto row = weights.begin(); row != weights.end(); row += categories) {
    const double largest = *std::max_element(row, row + categories);
    double sum = 0;
    for (auto weight = row; weight != row + categories; ++weight) {
      check(*weight >= 0 && std::isfinite(*weight), "multinomial: weight ", *weight,
            " must be finite and not negative");
      sums.push_back(sum += *weight / largest);
    }
    check(largest > 0, "multinomial: the weights of a row are all zero");
  }
  return sums;
}

}  // namespace detail

/// Draws `num_samples` positions from a vector of weights, or from each row of a matrix. Like
/// `rand`, it draws on the host; the result is on the input's device and is in no graph.
template <FloatingOperand X>
Tensor<std::int64_t> multinomial(const X& input, Integer num_samples, Flag replacement = false,
                                 Generator& generator = default_generator()) {
  using detail::check;
  check(input.defined(), "multinomial: input 0 is undefined");
  const Shape shape = input.shape();
  check((shape.rank() == 1 || shape.rank() == 2) && shape[-1] > 0, "multinomial: weights ", shape,
        " must be a vector or a matrix, with at least one category");
  const std::int64_t categories = shape[-1];
  check(num_samples > 0 && (replacement || num_samples <= categories), "multinomial: cannot draw ",
        num_samples, " of ", categories, " categories", replacement ? "" : " without replacement");
  const auto weights = input.to_vector();
  const std::vector<double> sums = detail::running_weights(weights, categories);
  if (!replacement) {
    // Categories race, each at the rate of its weight; those of weight zero come last.
    std::vector<double> speeds = rand<double>(shape, generator).to_vector();
    for (std::size_t i = 0; i < speeds.size(); ++i) {
      speeds[i] = std::log(double{weights[i]}) - std::log(0x1p-54 - std::log1p(-speeds[i]));
    }
    return detail::TopIndices{num_samples, -1, true}
        .forward(Tensor<double>(shape, speeds))
        .to(input.device());
  }
  const Shape drawn = detail::replaced(shape, -1, num_samples);
  std::vector<std::int64_t> picks;
  for (const double fraction : rand<double>(drawn, generator).to_vector()) {
    const auto row =
        sums.begin() + static_cast<std::int64_t>(picks.size()) / num_samples * categories;
    const double point = (1 - fraction) * row[categories - 1];
    picks.push_back(std::lower_bound(row, row + categories, point) - row);
  }
  return Tensor<std::int64_t>(drawn, picks).to(input.device());
}

}  // namespace tinytensor
