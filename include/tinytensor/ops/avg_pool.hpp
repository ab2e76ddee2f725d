// Average pooling. It is linear, so it and its gradient are each other's rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/backend/cpu/avg_pool.hpp"
#include "tinytensor/ops/window.hpp"

namespace tinytensor {

/// The options of `avg_pool2d`.
struct AvgPool2dOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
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

  [[nodiscard]] std::string arguments() const {
    const std::optional<Index>& divisor = options.divisor_override;
    return text(options.kernel_size, keyword("stride", options.stride, 0),
                keyword("padding", options.padding, 0),
                keyword("ceil_mode", options.ceil_mode, false),
                keyword("count_include_pad", options.count_include_pad, true),
                divisor ? text(", divisor_override=", *divisor) : "");
  }

  [[nodiscard]] kernel::Averaging on(const Shape& images) const {
    check(options.divisor_override != 0, "avg_pool2d: divisor_override must not be zero");
    const Pair stride = options.stride == Pair(0) ? options.kernel_size : options.stride;
    return {slide_pool("avg_pool2d", images, options.kernel_size, stride, options.padding, 1,
                       options.ceil_mode),
            images[1], false, options.count_include_pad, options.divisor_override.value_or(0)};
  }
};

struct AdaptiveWindows {
  static constexpr OpType type = OpType::adaptive_avg_pool2d;
  Pair size;

  [[nodiscard]] std::string arguments() const { return text(size); }

  [[nodiscard]] kernel::Averaging on(const Shape& images) const {
    check_range("adaptive_avg_pool2d", "output size", size, 0);
    check(images[2] > 0 && images[3] > 0, "adaptive_avg_pool2d: input ", images, " has no pixels");
    return {{images[0], {images[2], images[3]}, size, 1, 1, 0, 1}, images[1], true, false, 0};
  }
};

/// Pools `from`, whose shape is `input`, or spreads it back over that shape.
template <class Windows, class T>
Tensor<T> average_windows(const Windows& windows, const Shape& input, const Tensor<T>& from,
                          bool transposed) {
  constexpr std::string_view op = to_string(Windows::type);
  const kernel::Averaging averaging = windows.on(batched_shape(op, input));
  const kernel::Window& window = averaging.window;
  const Tensor<T> source = channels_last(batched(op, from));
  const Shape pooled{window.batch, averaging.channels, window.output.height, window.output.width};
  check(!transposed || source.shape() == pooled, op, ": expected a gradient of shape ", pooled);
  const Tensor<T> out = empty_images<T>(window.batch, averaging.channels,
                                        transposed ? window.input : window.output, from.device());
  launch(from.device(),
         kernel::AvgPool<T>{averaging, out.mutable_data(), source.data(), transposed});
  return with_rank(input.rank(), out);
}

template <class Windows>
struct AvgPool;

template <class Windows>
struct AvgPoolGradient {
  static constexpr OpType type = OpType::avg_pool2d_input;
  Windows windows;
  Shape input;

  // Pooling is linear, so its gradient is the same at any input.
  [[nodiscard]] std::string torch() const {
    return text("torch.autograd.functional.vjp(lambda x: F.", to_string(Windows::type), "(x, ",
                windows.arguments(), "), {0}.new_zeros(", input, "), {0}, create_graph=True)[1]");
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& grad) const {
    return average_windows(windows, input, grad, true);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, detail::apply(AvgPool<Windows>{windows}, op.grad));
  }
};

template <class Windows>
struct AvgPool {
  static constexpr OpType type = Windows::type;
  Windows windows;

  [[nodiscard]] std::string torch() const {
    return text("F.", to_string(type), "({0}, ", windows.arguments(), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return average_windows(windows, x.shape(), x, false);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, detail::apply(AvgPoolGradient<Windows>{windows, op.shape(0)}, op.grad));
  }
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
void adaptive_avg_pool2d(const Operand auto& input, detail::EmptyBraces output_size) = delete;

}  // namespace tinytensor
