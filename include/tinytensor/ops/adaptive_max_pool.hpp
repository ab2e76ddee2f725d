// Adaptive max pooling. Its windows overlap and differ in size, so elements are first repeated
// until the windows are equal and lie side by side. That changes no maximum.
#pragma once

#include <cstdint>
#include <string_view>

#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/index_select.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/pool1d.hpp"
#include "tinytensor/ops/pool3d.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {
namespace detail {

/// The positions of `count` adaptive windows on `size` elements, each filled up with its last.
Tensor<Index> equal_windows(Index size, Index count);

template <Operand X>
X with_equal_windows(std::string_view op, X x, const Shape& counts) {
  check_adaptive(op, x.shape(), counts, 1);
  for (int d = -counts.rank(); d < 0; ++d) {
    if (x.size(d) % counts[d] == 0) continue;
    x = index_select(x, d, equal_windows(x.size(d), counts[d]).to(x.device()));
  }
  return x;
}

/// Pools the last `Rank` dimensions. With `Indices`, the result is a `ValuesAndIndices`.
template <int Rank, bool Indices, class X>
auto pool_equal_windows(const X& x, const Shape& counts) {
  const auto size = [&](int d) { return x.size(d) / counts[d]; };
  if constexpr (Rank == 1 && Indices) {
    return max_pool1d_with_indices(x, {.kernel_size = size(-1)});
  } else if constexpr (Rank == 1) {
    return max_pool1d(x, size(-1));
  } else if constexpr (Rank == 2 && Indices) {
    return max_pool2d_with_indices(x, {.kernel_size = {size(-2), size(-1)}});
  } else if constexpr (Rank == 2) {
    return max_pool2d(x, {.kernel_size = {size(-2), size(-1)}});
  } else if constexpr (Indices) {
    return max_pool3d_with_indices(x, {.kernel_size = {size(-3), size(-2), size(-1)}});
  } else {
    return max_pool3d(x, {.kernel_size = {size(-3), size(-2), size(-1)}});
  }
}

template <int Rank, class X>
X adaptive_max(std::string_view op, const X& x, const Shape& counts) {
  return pool_equal_windows<Rank, false>(with_equal_windows(op, x, counts), counts);
}

template <int Rank, class X>
ValuesAndIndices<X> adaptive_max_with_indices(std::string_view op, const X& x,
                                              const Shape& counts) {
  const auto found = pool_equal_windows<Rank, true>(with_equal_windows(op, x, counts), counts);
  // The same repeats, on one channel of positions, say where each element came from.
  const Shape channel = joined({1}, part(x.shape(), x.dim() - Rank, x.dim()));
  const auto positions = reshape(arange<Index>(channel.numel()), channel).to(x.device());
  const auto origins = flatten(with_equal_windows(op, positions, counts));
  return {found.values, reshape(gather(origins, 0, flatten(found.indices)), found.indices.shape())};
}

}  // namespace detail

/// The maxima of `output_size` windows that cover each of the [N, C, L] or [C, L] sequences.
template <FloatingOperand X>
X adaptive_max_pool1d(const X& input, Integer output_size) {
  return detail::adaptive_max<1>("adaptive_max_pool1d", input, {output_size});
}

/// The same for [N, C, H, W] or [C, H, W] images.
template <FloatingOperand X>
X adaptive_max_pool2d(const X& input, Pair output_size) {
  return detail::adaptive_max<2>("adaptive_max_pool2d", input,
                                 {output_size.height, output_size.width});
}

/// The same for [N, C, D, H, W] or [C, D, H, W] volumes.
template <FloatingOperand X>
X adaptive_max_pool3d(const X& input, Triple output_size) {
  constexpr std::string_view op = "adaptive_max_pool3d";
  return detail::adaptive_max<3>(op, detail::autocast_input(op, input), output_size.sizes());
}

/// `adaptive_max_pool1d`, and each maximum's position in its sequence.
template <FloatingOperand X>
ValuesAndIndices<X> adaptive_max_pool1d_with_indices(const X& input, Integer output_size) {
  return detail::adaptive_max_with_indices<1>("adaptive_max_pool1d", input, {output_size});
}

/// `adaptive_max_pool2d`, and each maximum's position in its flattened image.
template <FloatingOperand X>
ValuesAndIndices<X> adaptive_max_pool2d_with_indices(const X& input, Pair output_size) {
  return detail::adaptive_max_with_indices<2>("adaptive_max_pool2d", input,
                                              {output_size.height, output_size.width});
}

/// `adaptive_max_pool3d`, and each maximum's position in its flattened volume.
template <FloatingOperand X>
ValuesAndIndices<X> adaptive_max_pool3d_with_indices(const X& input, Triple output_size) {
  constexpr std::string_view op = "adaptive_max_pool3d";
  return detail::adaptive_max_with_indices<3>(op, detail::autocast_input(op, input),
                                              output_size.sizes());
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/adaptive_max_pool.ipp"
#endif
