// The convolution layers for volumes, and the transposed one for sequences.
#pragma once

#include <cstdint>

#include "tinytensor/nn/convolution.hpp"
#include "tinytensor/ops/convolution3d.hpp"
#include "tinytensor/ops/convolution_transpose1d.hpp"

namespace tinytensor::nn {

/// The options of `Conv3d`.
struct Conv3dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far the window moves from one result to the next.
  Triple stride = 1;
  /// Sizes, "valid" or "same".
  Padding3d padding = 0;
  /// The distance between the elements that the kernel reads; 1 leaves no gaps.
  Triple dilation = 1;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// Whether to add a learnt bias to each output channel.
  bool bias = true;
};

/// A convolution over [batch, channels, depth, height, width].
template <Floating T = float>
class Conv3d : public ConvBase<T> {
 public:
  /// The weight is [out_channels, in_channels / groups, depth, height, width].
  Conv3d(std::int64_t in_channels, std::int64_t out_channels, Triple kernel_size,
         const Conv3dOptions& options = {});

  /// Applies `conv3d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The stride, the padding and the rest, as they were given.
  [[nodiscard]] const Conv3dOptions& options() const { return options_; }

 private:
  Conv3dOptions options_;
};

/// The options of `ConvTranspose1d`.
struct ConvTranspose1dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far apart neighbouring input elements land in the result.
  std::int64_t stride = 1;
  /// Elements taken off each end of the result.
  std::int64_t padding = 0;
  /// Adds elements at the end of the result.
  std::int64_t output_padding = 0;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// Whether to add a learnt bias to each output channel.
  bool bias = true;
  /// The distance between the elements that the kernel writes; 1 leaves no gaps.
  std::int64_t dilation = 1;
};

/// The transpose of Conv1d, which lengthens a sequence by its stride.
template <Floating T = float>
class ConvTranspose1d : public ConvBase<T> {
 public:
  /// The weight is [in_channels, out_channels / groups, kernel_size], and starts as in PyTorch.
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
                  const ConvTranspose1dOptions& options = {});

  /// Applies `conv_transpose1d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The stride, the padding and the rest, as they were given.
  [[nodiscard]] const ConvTranspose1dOptions& options() const { return options_; }

 private:
  ConvTranspose1dOptions options_;
};

/// The options of `ConvTranspose3d`.
struct ConvTranspose3dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far apart neighbouring input elements land in the result.
  Triple stride = 1;
  /// Layers, rows and columns taken off each side of the result.
  Triple padding = 0;
  /// Adds layers, rows and columns at the end of the result.
  Triple output_padding = 0;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// Whether to add a learnt bias to each output channel.
  bool bias = true;
  /// The distance between the elements that the kernel writes; 1 leaves no gaps.
  Triple dilation = 1;
};

/// The transpose of Conv3d, which enlarges a volume by its stride.
template <Floating T = float>
class ConvTranspose3d : public ConvBase<T> {
 public:
  /// The weight is [in_channels, out_channels / groups, depth, height, width].
  ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels, Triple kernel_size,
                  const ConvTranspose3dOptions& options = {});

  /// Applies `conv_transpose3d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The stride, the padding and the rest, as they were given.
  [[nodiscard]] const ConvTranspose3dOptions& options() const { return options_; }

 private:
  ConvTranspose3dOptions options_;
};

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/convolution_forms.ipp"
#endif
