// Cutting images into patches, and adding patches up into images. Each is the other's rule.
#pragma once

#include <string>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {

/// The options of `unfold`.
struct UnfoldOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// A patch's size. It must be given.
  Pair kernel_size{};
  /// The distance between a patch's elements; 1 leaves no gaps.
  Pair dilation = 1;
  /// Zeros on each side of the images.
  Pair padding = 0;
  /// How far apart the patches are.
  Pair stride = 1;
};

/// The options of `fold`.
struct FoldOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The images' height and width. It must be given.
  Pair output_size{};
  /// A patch's size. It must be given.
  Pair kernel_size{};
  /// The distance between a patch's elements; 1 leaves no gaps.
  Pair dilation = 1;
  /// Rows and columns that the patches cover on each side of the images, and that are dropped.
  Pair padding = 0;
  /// How far apart the patches are.
  Pair stride = 1;
};

namespace detail {

struct ImagesToPatches {
  static constexpr OpType type = OpType::im2col;
  UnfoldOptions options;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& images) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct PatchesToImages {
  static constexpr OpType type = OpType::fold;
  Pair size;
  UnfoldOptions options;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& patches) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// `torch.nn.functional.unfold`: the patches of [N, C, H, W] or [C, H, W] images, as the columns of
/// [N, C * kernel height * kernel width, patches].
template <Operand X>
X unfold(const X& input, const UnfoldOptions& options) {
  return detail::apply(detail::ImagesToPatches{options}, input);
}

/// Adds up columns such as `unfold` gives, each where its patch lies in the images.
template <FloatingOperand X>
X fold(const X& input, const FoldOptions& options) {
  const UnfoldOptions patches{.kernel_size = options.kernel_size,
                              .dilation = options.dilation,
                              .padding = options.padding,
                              .stride = options.stride};
  return detail::apply(detail::PatchesToImages{options.output_size, patches}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/patches.ipp"
#endif
