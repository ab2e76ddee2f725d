// Draws categories at random.
#pragma once

#include <cstdint>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {
namespace detail {

/// `multinomial`, on a Tensor.
template <Floating T>
Tensor<Index> draw_categories(const Tensor<T>& input, Index count, bool replacement,
                              Generator& generator);

}  // namespace detail

/// Draws `num_samples` positions from a vector of weights, or from each row of a matrix. Like
/// `rand`, it draws on the host; the result is on the input's device and is in no graph.
template <FloatingOperand X>
Tensor<std::int64_t> multinomial(const X& input, Integer num_samples, Flag replacement = false,
                                 Generator& generator = default_generator()) {
  return detail::draw_categories(cast<detail::Widened<ElementOf<X>>>(detail::value_of(input)),
                                 num_samples, replacement, generator);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/multinomial.ipp"
#endif
