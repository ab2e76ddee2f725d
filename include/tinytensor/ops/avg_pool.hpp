// Average pooling. It is linear, so it and its gradient are each other's rules.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/backend/avg_pool.hpp"

namespace tinytensor {

/// The options of `avg_pool2d`.
struct AvgPool2dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The window's size. It must be given.
  Pair kernel_size{};
  /// Left at 0, it is the kernel size.
  Pair stride{};
  /// Zeros on each side of the input.
  Pair padding = 0;
  /// Rounds the result's size up, so that the last window may overhang the input.
  bool ceil_mode = false;
  /// Whether the padding's zeros count among the elements that are averaged.
  bool count_include_pad = true;
  /// Divides each window's sum by this, in place of its number of elements.
  std::optional<std::int64_t> divisor_override = {};
};

namespace detail {

struct FixedWindows {
  static constexpr OpType type = OpType::avg_pool2d;
  AvgPool2dOptions options;

  [[nodiscard]] std::string arguments() const;
  [[nodiscard]] kernel::Averaging on(const Shape& images) const;
};

struct AdaptiveWindows {
  static constexpr OpType type = OpType::adaptive_avg_pool2d;
  Pair size;

  [[nodiscard]] std::string arguments() const;
  [[nodiscard]] kernel::Averaging on(const Shape& images) const;
};

template <class Windows>
struct AvgPoolGradient {
  static constexpr OpType type = OpType::avg_pool2d_input;
  Windows windows;
  Shape input;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& grad) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

template <class Windows>
struct AvgPool {
  static constexpr OpType type = Windows::type;
  Windows windows;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// The mean of each window of [N, C, H, W] or [C, H, W] images.
template <FloatingOperand X>
X avg_pool2d(const X& input, const AvgPool2dOptions& options) {
  return detail::apply(detail::AvgPool<detail::FixedWindows>{{options}}, input);
}

/// The same over square windows that lie side by side.
template <FloatingOperand X>
X avg_pool2d(const X& input, std::integral auto kernel_size) {
  return avg_pool2d(input, AvgPool2dOptions{.kernel_size = kernel_size});
}

/// Averages images of any size down to `output_size`.
template <FloatingOperand X>
X adaptive_avg_pool2d(const X& input, Pair output_size) {
  return detail::apply(detail::AvgPool<detail::AdaptiveWindows>{{output_size}}, input);
}

/// This would be a size of 0, and not the input's.
void adaptive_avg_pool2d(const Operand auto& input, EmptyBraces output_size) = delete;

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/avg_pool.ipp"
#endif
