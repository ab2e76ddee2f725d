// Offers a product or a convolution on 16-bit floats to the kernels that take those as they are.
//
// Each function gives an undefined tensor if the kernel declines, or if the shapes do not fit. The
// op's float code then computes the result, or reports the error.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/op_type.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

/// `result`, if the back end took the kernel that writes it.
template <class Kernel>
RawTensor offer(const Kernel& job, const RawTensor& result) {
  bool taken = false;
  launch(result.device(), kernel::Offer<Kernel>{job, &taken});
  return taken ? result : RawTensor{};
}

/// `linear` and `matmul`.
template <class T>
class NarrowProduct {
 public:
  explicit NarrowProduct(OpType op) : is_linear_(op == OpType::linear) {}

  /// `bias` is undefined or dense.
  [[nodiscard]] RawTensor result(const RawTensor& x, const RawTensor& y,
                                 const RawTensor& bias) const {
    if (!is_linear_ && x.shape.rank() == 2 && y.shape.rank() == 1) {
      return multiply(y, transposed(x));
    }
    if (!is_linear_) return multiply(x, y);
    if (y.shape.rank() != 2 || (bias.defined() && bias.shape != Shape{y.shape[0]})) return {};
    return multiply(x, transposed(y), static_cast<const T*>(bias.data()));
  }

  /// The gradient of operand 0 or 1, which has `shape`, from the other one.
  [[nodiscard]] RawTensor gradient(std::size_t operand, const Shape& shape, const RawTensor& other,
                                   const RawTensor& grad) const {
    const Shape& left = operand == 0 ? shape : other.shape;
    const Shape& right = operand == 0 ? other.shape : shape;
    if (!fit(left, is_linear_ ? Shape{right[1], right[0]} : right)) return {};
    if (operand == 0) return multiply(grad, is_linear_ ? other : transposed(other));
    if (right.rank() > 2) return multiply(transposed(other), grad);
    return is_linear_ ? multiply(transposed(as_rows(grad)), as_rows(other))
                      : multiply(transposed(as_rows(other)), as_rows(grad));
  }

 private:
  static Shape leading(const Shape& shape, int but) { return part(shape, 0, shape.rank() - but); }

  /// Whether `b` is one matrix for all the rows of `a`, or one for each matrix.
  static bool fit(const Shape& a, const Shape& b) {
    return a.rank() >= 1 && b.rank() >= 2 && a[-1] == b[-2] && a.numel() > 0 && b.numel() > 0 &&
           (b.rank() == 2 || (a.rank() == b.rank() && leading(a, 2) == leading(b, 2)));
  }

  static RawTensor transposed(RawTensor x) {
    std::swap(x.shape[-2], x.shape[-1]);
    std::swap(x.strides[-2], x.strides[-1]);
    return x;
  }

  static RawTensor as_rows(const RawTensor& x) {
    const Shape shape{x.numel() / x.shape[-1], x.shape[-1]};
    const std::optional<Shape> strides =
        x.is_contiguous() ? std::nullopt : reshaped_strides(x.shape, x.strides, shape);
    return strides ? x.view(shape, *strides) : contiguous(x).view(shape, {shape[1], 1});
  }

  static typename kernel::Matmul<T>::Matrix matrix(const RawTensor& x) {
    return {static_cast<const T*>(x.data()), x.strides[-2], x.strides[-1]};
  }

  static RawTensor multiply(const RawTensor& a, const RawTensor& b, const T* bias = nullptr) {
    if (!fit(a.shape, b.shape)) return {};
    const RawTensor c =
        RawTensor::allocate(a.dtype, replaced(a.shape, -1, b.shape[-1]), a.device());
    const RawTensor left = b.shape.rank() == 2 ? as_rows(a) : a;
    kernel::Matmul<T> job{left.shape[-2],
                          b.shape[-1],
                          b.shape[-2],
                          matrix(left),
                          matrix(b),
                          bias,
                          static_cast<T*>(c.mutable_data()),
                          1,
                          {}};
    if (b.shape.rank() > 2) {
      const Shape batch = leading(b.shape, 2);
      job.batch_count = batch.numel();
      job.batch = {batch, {leading(c.strides, 2), leading(a.strides, 2), leading(b.strides, 2)}};
    }
    return offer(job, c);
  }

  bool is_linear_;
};

/// `conv1d`, `conv2d` and `conv_transpose2d`.
template <class T>
class NarrowConvolution {
 public:
  /// A transposed convolution has the `shape` of the one whose input gradient it is.
  NarrowConvolution(OpType op, const kernel::ConvolutionShape& shape) : op_(op), shape_(shape) {}

  /// `bias` is undefined or dense.
  [[nodiscard]] RawTensor result(const RawTensor& x, const RawTensor& weight,
                                 const RawTensor& bias) const {
    const Index channels = is_transposed() ? shape_.in_channels : shape_.out_channels;
    if (bias.defined() && bias.shape != Shape{channels}) return {};
    return apply(is_transposed(), x, weight, static_cast<const T*>(bias.data()));
  }

  /// The gradient of operand 0 or 1, which has `shape`, from the other one.
  [[nodiscard]] RawTensor gradient(std::size_t operand, const Shape& shape, const RawTensor& other,
                                   const RawTensor& grad) const {
    if (operand == 0) return apply(!is_transposed(), grad, other, nullptr);
    const RawTensor input = as_images(is_transposed() ? grad : other);
    const RawTensor output = as_images(is_transposed() ? other : grad);
    const Shape sizes{shape_.out_channels, shape[1], shape_.size.height, shape_.size.width};
    const RawTensor out = RawTensor::allocate(grad.dtype, sizes,
                                              strides_in_order(sizes, {2, 3, 1, 0}), grad.device());
    return offer(kernel::FilterGradient<T>{shape_, static_cast<T*>(out.mutable_data()),
                                           images(output), images(input)},
                 with_rank(shape.rank(), out));
  }

 private:
  [[nodiscard]] bool is_transposed() const { return op_ == OpType::conv_transpose2d; }

  /// With a height if it is a row, and with a batch dimension.
  [[nodiscard]] RawTensor as_images(RawTensor x) const {
    const auto insert = [&](int dim) {
      x = x.view(inserted(x.shape, dim, 1), inserted(x.strides, dim, 0));
    };
    if (op_ == OpType::conv1d) insert(x.shape.rank() - 1);
    if (x.shape.rank() == 3) insert(0);
    return x;
  }

  /// Undoes `as_images`.
  [[nodiscard]] RawTensor with_rank(int rank, RawTensor x) const {
    const auto erase = [&](int dim) { x = x.view(erased(x.shape, dim), erased(x.strides, dim)); };
    if (op_ == OpType::conv1d) erase(2);
    if (x.shape.rank() > rank) erase(0);
    return x;
  }

  static kernel::Images<T> images(const RawTensor& x) {
    return {static_cast<const T*>(x.data()), x.strides};
  }

  /// The convolution of `x`, or the way back from its output to its input.
  RawTensor apply(bool back, const RawTensor& x, const RawTensor& weight, const T* bias) const {
    const Pair side = back ? shape_.input : shape_.output;
    const Index channels = back ? shape_.in_channels : shape_.out_channels;
    const Shape sizes{shape_.batch, channels, side.height, side.width};
    const RawTensor out =
        with_rank(x.shape.rank(),
                  RawTensor::allocate(x.dtype, sizes, channels_last_strides(sizes), x.device()));
    T* const to = static_cast<T*>(out.mutable_data());
    const kernel::Images<T> filters = images(as_images(weight));
    const kernel::Images<T> from = images(as_images(x));
    return back ? offer(kernel::TransposedConvolution<T>{shape_, to, from, filters, bias}, out)
                : offer(kernel::Convolution<T>{shape_, to, from, filters, bias}, out);
  }

  OpType op_;
  kernel::ConvolutionShape shape_;
};

}  // namespace tinytensor::detail
