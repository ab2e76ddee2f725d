// Max pooling.
#pragma once

#include <string>

#include "tinytensor/backend/cpu/max_pool.hpp"
#include "tinytensor/ops/window.hpp"

namespace tinytensor {

/// The options of `max_pool2d`.
struct MaxPool2dOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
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

template <class T>
struct MaxPool2d {
  static constexpr OpType type = OpType::max_pool2d;
  MaxPool2dOptions options;
  Tensor<T> winners{};

  [[nodiscard]] std::string torch() const {
    return text("F.max_pool2d({0}, ", options.kernel_size, keyword("stride", options.stride, 0),
                keyword("padding", options.padding, 0), keyword("dilation", options.dilation, 1),
                keyword("ceil_mode", options.ceil_mode, false), ')');
  }

  [[nodiscard]] kernel::Window window_on(const Shape& shape) const {
    const Pair stride = options.stride == Pair(0) ? options.kernel_size : options.stride;
    const auto window =
        slide_pool("max_pool2d", batched_shape("max_pool2d", shape), options.kernel_size, stride,
                   options.padding, options.dilation, options.ceil_mode);
    // Taps are counted in a float.
    check(window.taps() <= 1 << 24, "max_pool2d: kernel size ", window.size, " is too large");
    return window;
  }

  Tensor<T> forward(const Tensor<T>& x) {
    const kernel::Window window = window_on(x.shape());
    const Tensor<T> images = channels_last(batched("max_pool2d", x));
    const Index channels = images.size(1);
    const Tensor<T> out = empty_images<T>(window.batch, channels, window.output, x.device());
    winners = empty_like(out);
    launch(x.device(), kernel::MaxPool<T>{window, channels, out.mutable_data(),
                                          winners.mutable_data(), images.data()});
    return with_rank(x.dim(), out);
  }

  void backward(Backward<T>& op) const {
    const kernel::Window window = window_on(op.shape(0));
    const Tensor<T> grad = channels_last(batched("max_pool2d", op.grad.value()));
    const Index channels = grad.size(1);
    const Tensor<T> out = empty_images<T>(window.batch, channels, window.input, grad.device());
    launch(grad.device(), kernel::MaxPoolGradient<T>{window, channels, out.mutable_data(),
                                                     winners.data(), grad.data()});
    op.give_fused(0, with_rank(op.shape(0).rank(), out));
  }
};

}  // namespace detail

/// The largest element of each window of [N, C, H, W] or [C, H, W] images. Ties go to the first.
template <FloatingOperand X>
X max_pool2d(const X& input, const MaxPool2dOptions& options) {
  return detail::apply(detail::MaxPool2d<detail::ElementOf<X>>{options}, input);
}

/// The same over square windows that lie side by side.
template <FloatingOperand X>
X max_pool2d(const X& input, std::integral auto kernel_size) {
  return max_pool2d(input, MaxPool2dOptions{.kernel_size = kernel_size});
}

}  // namespace tinytensor
