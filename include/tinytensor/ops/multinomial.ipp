// Defines what multinomial.hpp declares.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/ops/multinomial.hpp"
#include "tinytensor/ops/order.hpp"

namespace tinytensor::detail {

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

template <Floating T>
Tensor<Index> draw_categories(const Tensor<T>& input, Index count, bool replacement,
                              Generator& generator) {
  check(input.defined(), "multinomial: input 0 is undefined");
  const Shape shape = input.shape();
  check((shape.rank() == 1 || shape.rank() == 2) && shape[-1] > 0, "multinomial: weights ", shape,
        " must be a vector or a matrix, with at least one category");
  const Index categories = shape[-1];
  check(count > 0 && (replacement || count <= categories), "multinomial: cannot draw ", count,
        " of ", categories, " categories", replacement ? "" : " without replacement");
  const auto weights = input.to_vector();
  const std::vector<double> sums = running_weights(weights, categories);
  const auto marked = [&](const Tensor<Index>& picks) {
    note_draw(raw(picks));
    return picks.to(input.device());
  };
  if (!replacement) {
    // Categories race, each at the rate of its weight; those of weight zero come last.
    std::vector<double> speeds = rand<double>(shape, generator).to_vector();
    for (std::size_t i = 0; i < speeds.size(); ++i) {
      speeds[i] = std::log(double{weights[i]}) - std::log(0x1p-54 - std::log1p(-speeds[i]));
    }
    return marked(detail::apply(TopIndices{count, -1, true}, Tensor<double>(shape, speeds)));
  }
  const Shape drawn = replaced(shape, -1, count);
  std::vector<Index> picks;
  for (const double fraction : rand<double>(drawn, generator).to_vector()) {
    const auto row = sums.begin() + static_cast<Index>(picks.size()) / count * categories;
    const double point = (1 - fraction) * row[categories - 1];
    picks.push_back(std::lower_bound(row, row + categories, point) - row);
  }
  return marked(Tensor<Index>(drawn, picks));
}

#ifdef TINYTENSOR_COMPILED
#define TINYTENSOR_ROW(T, ...) \
  template Tensor<Index> draw_categories(const Tensor<T>&, Index, bool, Generator&);
TINYTENSOR_FLOATING_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
#endif

}  // namespace tinytensor::detail
