// Pooling of sequences, each of which is an image of one row.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "tinytensor/ops/avg_pool.hpp"
#include "tinytensor/ops/max_pool.hpp"
#include "tinytensor/ops/support/spatial.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// The options of `max_pool1d`.
struct MaxPool1dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The window's size. It must be given.
  std::int64_t kernel_size = 0;
  /// By default, the kernel size.
  std::optional<std::int64_t> stride = {};
  /// Elements at each end of the input, which count as minus infinity.
  std::int64_t padding = 0;
  /// The distance between a window's elements; 1 leaves no gaps.
  std::int64_t dilation = 1;
  /// Rounds the result's size up, so that the last window may overhang the input.
  bool ceil_mode = false;
};

/// The options of `avg_pool1d`.
struct AvgPool1dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The window's size. It must be given.
  std::int64_t kernel_size = 0;
  /// By default, the kernel size.
  std::optional<std::int64_t> stride = {};
  /// Zeros at each end of the input.
  std::int64_t padding = 0;
  /// Rounds the result's size up, so that the last window may overhang the input.
  bool ceil_mode = false;
  /// Whether the padding's zeros count among the elements that are averaged.
  bool count_include_pad = true;
};

namespace detail {

// These check the options, and give those that do the same to images of one row.
MaxPool2dOptions for_rows(const Shape& input, const MaxPool1dOptions& options);
AvgPool2dOptions for_rows(const Shape& input, const AvgPool1dOptions& options);

}  // namespace detail

/// The largest element of each window of [N, C, L] or [C, L] sequences. Ties go to the first.
template <FloatingOperand X>
X max_pool1d(const X& input, const MaxPool1dOptions& options) {
  const MaxPool2dOptions rows = detail::for_rows(input.shape(), options);
  return squeeze(max_pool2d(unsqueeze(input, -2), rows), -2);
}

/// The same over windows that lie side by side.
template <FloatingOperand X>
X max_pool1d(const X& input, std::integral auto kernel_size) {
  return max_pool1d(input, MaxPool1dOptions{.kernel_size = Integer(kernel_size)});
}

/// `max_pool1d`, and each maximum's position in its sequence.
template <FloatingOperand X>
ValuesAndIndices<X> max_pool1d_with_indices(const X& input, const MaxPool1dOptions& options) {
  const MaxPool2dOptions rows = detail::for_rows(input.shape(), options);
  const ValuesAndIndices<X> found = max_pool2d_with_indices(unsqueeze(input, -2), rows);
  return {squeeze(found.values, -2), squeeze(found.indices, -2)};
}

/// The mean of each window of [N, C, L] or [C, L] sequences.
template <FloatingOperand X>
X avg_pool1d(const X& input, const AvgPool1dOptions& options) {
  const AvgPool2dOptions rows = detail::for_rows(input.shape(), options);
  return squeeze(avg_pool2d(unsqueeze(input, -2), rows), -2);
}

/// The same over windows that lie side by side.
template <FloatingOperand X>
X avg_pool1d(const X& input, std::integral auto kernel_size) {
  return avg_pool1d(input, AvgPool1dOptions{.kernel_size = Integer(kernel_size)});
}

/// Averages sequences of any length down to `output_size`.
template <FloatingOperand X>
X adaptive_avg_pool1d(const X& input, Integer output_size) {
  detail::check_adaptive("adaptive_avg_pool1d", input.shape(), {output_size}, 0);
  return squeeze(adaptive_avg_pool2d(unsqueeze(input, -2), {1, output_size}), -2);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/pool1d.ipp"
#endif
