// Max pooling.
#pragma once

#include <concepts>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/backend/window.hpp"
#include "tinytensor/ops/values_and_indices.hpp"

namespace tinytensor {

/// The options of `max_pool2d`.
struct MaxPool2dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The window's size. It must be given.
  Pair kernel_size{};
  /// Left at 0, it is the kernel size.
  Pair stride{};
  /// Rows and columns on each side of the input, which count as minus infinity.
  Pair padding = 0;
  /// The distance between a window's elements; 1 leaves no gaps.
  Pair dilation = 1;
  /// Rounds the result's size up, so that the last window may overhang the input.
  bool ceil_mode = false;
};

namespace detail {

struct MaxPool2d {
  static constexpr OpType type = OpType::max_pool2d;
  MaxPool2dOptions options;
  /// The `kernel::Tap` that gave each result, channels-last. No Tensor has that type, so these are
  /// its bytes.
  RawTensor winners{};

  [[nodiscard]] std::string torch() const;
  [[nodiscard]] kernel::Window window_on(const Shape& shape) const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct MaxPool2dIndices {
  static constexpr OpType type = OpType::max_pool2d_indices;
  MaxPool2dOptions options;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<Index> forward(const Tensor<T>& x) const;
};

}  // namespace detail

/// The largest element of each window of [N, C, H, W] or [C, H, W] images. Ties go to the first.
template <FloatingOperand X>
X max_pool2d(const X& input, const MaxPool2dOptions& options) {
  return detail::apply(detail::MaxPool2d{options}, input);
}

/// The same over square windows that lie side by side.
template <FloatingOperand X>
X max_pool2d(const X& input, std::integral auto kernel_size) {
  return max_pool2d(input, MaxPool2dOptions{.kernel_size = kernel_size});
}

/// `max_pool2d`, and each maximum's position in its image, as `row * width + column`.
template <FloatingOperand X>
ValuesAndIndices<X> max_pool2d_with_indices(const X& input, const MaxPool2dOptions& options) {
  return {max_pool2d(input, options), detail::apply(detail::MaxPool2dIndices{options}, input)};
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/max_pool.ipp"
#endif
