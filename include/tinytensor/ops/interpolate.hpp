// Resizing sequences, images and volumes.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/pool1d.hpp"
#include "tinytensor/ops/pool3d.hpp"
#include "tinytensor/ops/support/resampling.hpp"

namespace tinytensor {

/// A factor for each dimension that is resized; one number stands for all.
struct ScaleFactors {
  ScaleFactors() = default;
  /// The same factor for every dimension.
  ScaleFactors(Scalar auto factor) : values(1, static_cast<double>(factor)) {}
  /// One for each dimension, outermost first.
  ScaleFactors(std::initializer_list<double> factors) : values(factors) {}

  /// Empty if none is given.
  std::vector<double> values;
};

/// The options of `interpolate`. They must give either `size` or `scale_factor`.
struct InterpolateOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The result's sizes after the channels; one number stands for all.
  Dims size{};
  /// Multiplies the input's sizes, which are then rounded down.
  ScaleFactors scale_factor{};
  /// "nearest", "nearest-exact" or "area"; or "linear" for sequences, "bilinear" or "bicubic" for
  /// images, and "trilinear" for volumes.
  std::string mode = "nearest";
  /// Lines up the centres of the corner pixels, and not their outer edges. It is only for the
  /// linear and cubic modes, where it is false if not given.
  std::optional<bool> align_corners = {};
  /// Places the outputs by the ratio of the rounded sizes, and not by `scale_factor` itself.
  bool recompute_scale_factor = false;
  /// When shrinking, averages all the pixels that an output covers. For "bilinear" and "bicubic".
  bool antialias = false;
};

namespace detail {

/// Checks the options, and gives the shape of the result.
Shape interpolated_shape(const Shape& input, const InterpolateOptions& options);

/// Interpolation is linear, so it and its gradient, `interpolate_input`, are each other's rules.
struct Interpolate {
  OpType type;
  InterpolateOptions options;
  Shape input;
  Shape output;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] bool is_gradient() const { return type == OpType::interpolate_input; }
  [[nodiscard]] Resampling along(int dim) const;
  /// The interpolation of the Python expression `x`.
  [[nodiscard]] std::string spell(std::string x) const;
};

}  // namespace detail

/// Resizes the one, two or three dimensions that follow [batch, channels].
template <FloatingOperand X>
X interpolate(const X& input, const InterpolateOptions& options) {
  const Shape shape = detail::interpolated_shape(input.shape(), options);
  if (options.mode != "area") {
    return detail::apply(detail::Interpolate{OpType::interpolate, options, input.shape(), shape},
                         input);
  }
  if (shape.rank() == 3) return adaptive_avg_pool1d(input, shape[2]);
  if (shape.rank() == 4) return adaptive_avg_pool2d(input, {shape[2], shape[3]});
  return adaptive_avg_pool3d(input, {shape[2], shape[3], shape[4]});
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/interpolate.ipp"
#endif
