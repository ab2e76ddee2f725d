// Pooling of sequences and volumes, and adaptive max pooling.
#pragma once

#include <concepts>

#include "tinytensor/nn/op_layer.hpp"
#include "tinytensor/ops/adaptive_max_pool.hpp"
#include "tinytensor/ops/pool1d.hpp"
#include "tinytensor/ops/pool3d.hpp"

namespace tinytensor::nn {

/// Applies `max_pool1d`.
template <Floating T = float>
struct MaxPool1d : OpLayer<T, const MaxPool1dOptions&> {
  /// The options must give `kernel_size`.
  explicit MaxPool1d(const MaxPool1dOptions& options)
      : MaxPool1d::OpLayer(max_pool1d, options, options.kernel_size) {}
  /// Windows that lie side by side, without padding.
  explicit MaxPool1d(std::integral auto kernel_size)
      : MaxPool1d(MaxPool1dOptions{.kernel_size = Integer(kernel_size)}) {}
};

/// Applies `max_pool3d`.
template <Floating T = float>
struct MaxPool3d : OpLayer<T, const MaxPool3dOptions&> {
  /// The options must give `kernel_size`.
  explicit MaxPool3d(const MaxPool3dOptions& options)
      : MaxPool3d::OpLayer(max_pool3d, options, options.kernel_size) {}
  /// Cubes that lie side by side, without padding.
  explicit MaxPool3d(std::integral auto kernel_size)
      : MaxPool3d(MaxPool3dOptions{.kernel_size = kernel_size}) {}
};

/// Applies `avg_pool1d`.
template <Floating T = float>
struct AvgPool1d : OpLayer<T, const AvgPool1dOptions&> {
  /// The options must give `kernel_size`.
  explicit AvgPool1d(const AvgPool1dOptions& options)
      : AvgPool1d::OpLayer(avg_pool1d, options, options.kernel_size) {}
  /// Windows that lie side by side, without padding.
  explicit AvgPool1d(std::integral auto kernel_size)
      : AvgPool1d(AvgPool1dOptions{.kernel_size = Integer(kernel_size)}) {}
};

/// Applies `avg_pool3d`.
template <Floating T = float>
struct AvgPool3d : OpLayer<T, const AvgPool3dOptions&> {
  /// The options must give `kernel_size`.
  explicit AvgPool3d(const AvgPool3dOptions& options)
      : AvgPool3d::OpLayer(avg_pool3d, options, options.kernel_size) {}
  /// Cubes that lie side by side, without padding.
  explicit AvgPool3d(std::integral auto kernel_size)
      : AvgPool3d(AvgPool3dOptions{.kernel_size = kernel_size}) {}
};

/// Applies `adaptive_avg_pool1d`.
template <Floating T = float>
struct AdaptiveAvgPool1d : OpLayer<T, Integer> {
  /// The result's length, whatever the input's.
  explicit AdaptiveAvgPool1d(Integer output_size)
      : AdaptiveAvgPool1d::OpLayer(adaptive_avg_pool1d, output_size, output_size) {}
};

/// Applies `adaptive_avg_pool3d`.
template <Floating T = float>
struct AdaptiveAvgPool3d : OpLayer<T, Triple> {
  /// The result's depth, height and width, whatever the input's.
  explicit AdaptiveAvgPool3d(Triple output_size)
      : AdaptiveAvgPool3d::OpLayer(adaptive_avg_pool3d, output_size, output_size) {}
};

/// Applies `adaptive_max_pool1d`.
template <Floating T = float>
struct AdaptiveMaxPool1d : OpLayer<T, Integer> {
  /// The result's length, whatever the input's.
  explicit AdaptiveMaxPool1d(Integer output_size)
      : AdaptiveMaxPool1d::OpLayer(adaptive_max_pool1d, output_size, output_size) {}
};

/// Applies `adaptive_max_pool2d`.
template <Floating T = float>
struct AdaptiveMaxPool2d : OpLayer<T, Pair> {
  /// The result's height and width, whatever the input's.
  explicit AdaptiveMaxPool2d(Pair output_size)
      : AdaptiveMaxPool2d::OpLayer(adaptive_max_pool2d, output_size, output_size) {}
};

/// Applies `adaptive_max_pool3d`.
template <Floating T = float>
struct AdaptiveMaxPool3d : OpLayer<T, Triple> {
  /// The result's depth, height and width, whatever the input's.
  explicit AdaptiveMaxPool3d(Triple output_size)
      : AdaptiveMaxPool3d::OpLayer(adaptive_max_pool3d, output_size, output_size) {}
};

}  // namespace tinytensor::nn
