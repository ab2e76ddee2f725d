// Defines what patches.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/patches.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/window.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string spell(const UnfoldOptions& options) {
  return text("kernel_size=", options.kernel_size, keyword("dilation", options.dilation, 1),
              keyword("padding", options.padding, 0), keyword("stride", options.stride, 1));
}

TINYTENSOR_DEFINE kernel::Window patch_window(std::string_view op, const Shape& images,
                                              const UnfoldOptions& options) {
  check(erased(images, 0).numel() > 0, op, ": only the batch of images ", images, " may be empty");
  return slide(op, images, options.kernel_size, options.stride, options.padding, options.dilation);
}

/// A view of padded images as [N, C, kernel height, kernel width, patch rows, patch columns].
template <class T>
Tensor<T> patches_of(const Tensor<T>& padded, const kernel::Window& window) {
  const Shape step = padded.strides();
  return view(padded,
              {window.batch, padded.size(1), window.size.height, window.size.width,
               window.output.height, window.output.width},
              {step[0], step[1], step[2] * window.dilation.height, step[3] * window.dilation.width,
               step[2] * window.stride.height, step[3] * window.stride.width});
}

TINYTENSOR_DEFINE_COLD std::string ImagesToPatches::torch() const {
  return text("F.unfold({0}, ", spell(options), ')');
}

template <Element T>
Tensor<T> ImagesToPatches::forward(const Tensor<T>& images) const {
  Tensor<T> padded = batched("unfold", images);
  const kernel::Window window = patch_window("unfold", padded.shape(), options);
  const auto [rows, columns] = window.padding;
  if (rows + columns > 0) padded = pad(padded, {columns, columns, rows, rows});
  const Tensor<T> patches = patches_of(padded, window);
  const Tensor<T> out = empty<T>(patches.shape(), images.device());
  copy_into(out, patches);
  const Shape matrix{padded.size(1) * window.taps(), window.output_pixels()};
  return reshaped(out, joined(part(images.shape(), 0, images.dim() - 3), matrix));
}

template <Floating T>
void ImagesToPatches::backward(Backward<T>& op) const {
  op.give(0, detail::apply(PatchesToImages{{op.shape(0)[-2], op.shape(0)[-1]}, options}, op.grad));
}

TINYTENSOR_DEFINE_COLD std::string PatchesToImages::torch() const {
  return text("F.fold({0}, ", size, ", ", spell(options), ')');
}

template <Floating T>
Tensor<T> PatchesToImages::forward(const Tensor<T>& patches) const {
  const Shape shape = patches.shape();
  check_range("fold", "output size", size, 1);
  check_range("fold", "kernel size", options.kernel_size, 1);
  const Index taps = options.kernel_size.height * options.kernel_size.width;
  check((shape.rank() == 2 || shape.rank() == 3) && shape[-2] % taps == 0, "fold: input ", shape,
        " must be [batch, channels * ", taps, ", patches], with or without the batch");
  const Shape images{shape.rank() == 3 ? shape[0] : 1, shape[-2] / taps, size.height, size.width};
  const kernel::Window window = patch_window("fold", images, options);
  check(shape[-1] == window.output_pixels(), "fold: input ", shape, " has ", shape[-1],
        " patches, but output size ", size, " takes ", window.output_pixels());

  const auto [rows, columns] = window.padding;
  const Tensor<T> padded = zeros<T>(
      {images[0], images[1], size.height + 2 * rows, size.width + 2 * columns}, patches.device());
  const Tensor<T> places = patches_of(padded, window);
  const Tensor<T> terms = reshaped(patches, places.shape());
  // Patches overlap, but the elements that they have at one tap do not.
  for (Index tap = 0; tap < taps; ++tap) {
    const auto at_tap = [&](const Tensor<T>& all) {
      return select(select(all, 2, tap / window.size.width), 2, tap % window.size.width);
    };
    copy_into(at_tap(places), at_tap(places) + at_tap(terms));
  }
  const Tensor<T> inside = narrow(narrow(padded, 2, rows, size.height), 3, columns, size.width);
  return with_rank(shape.rank() + 1, row_major(inside));
}

template <Floating T>
void PatchesToImages::backward(Backward<T>& op) const {
  op.give(0, detail::apply(ImagesToPatches{options}, op.grad));
}

TINYTENSOR_COMPILE_OP(ImagesToPatches);
TINYTENSOR_COMPILE_OP(PatchesToImages);

}  // namespace tinytensor::detail
