// Discrete Fourier transforms, on the CPU.
//
// A complex tensor has a last dimension of 2, for the real and the imaginary part. A transform's
// `dim` does not count that one, so it is the number that PyTorch would be given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/matrix_operand.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {
namespace fft {

/// The options of the transforms along one dimension.
struct FftOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The length of the signal. The input is cut, or padded with zeros, to fit it.
  std::optional<std::int64_t> n{};
  /// The dimension to transform.
  std::int64_t dim = -1;
  /// Which direction divides by the length: "backward", "forward", or "ortho" for both by its root.
  std::string norm = "backward";
};

/// The options of the transforms along several dimensions.
struct FftnOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The length of the signal in each dimension; -1 keeps the input's.
  Shape s{};
  /// By default the last two for `fft2` and its kin, and otherwise all, or as many as `s` has.
  Dims dim{};
  /// As for one dimension.
  std::string norm = "backward";
};

}  // namespace fft

namespace detail {

/// The transform of a complex tensor along `dim`, which is not negative.
struct FourierTransform {
  static constexpr OpType type = OpType::fft;
  static constexpr OpTraits traits{.sums = Sums::always};
  int dim;
  bool inverse;
  /// The result is divided by the length to this power: 0, 0.5 or 1.
  double power;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// Which side of a transform is real.
enum class RealSide : std::uint8_t { neither, input, output };

/// A call's options, checked and with their defaults filled in.
struct FourierCall {
  Shape dims;
  Shape lengths;
  bool inverse;
  double power;

  static FourierCall of(std::string_view op, Shape shape, const fft::FftnOptions& options,
                        bool inverse, RealSide real);
  [[nodiscard]] FourierTransform along(int i) const {
    return {static_cast<int>(dims[i]), inverse, power};
  }
};

fft::FftnOptions along_one(const fft::FftOptions& options);
fft::FftnOptions along_two(fft::FftnOptions options);
/// The dimensions that `fftshift` rolls.
Shape dims_to_shift(std::string_view op, const Shape& shape, const Shape& dims);

/// Cuts dimension `dim`, which is not negative, to `size`, or pads its end with zeros.
template <Operand X>
X cut_or_padded(const X& x, Index dim, Index size) {
  if (x.size(dim) >= size) return x.size(dim) == size ? x : narrow(x, dim, 0, size);
  std::vector<Index> amounts(static_cast<std::size_t>(2 * (x.dim() - dim)));
  amounts.back() = size - x.size(dim);
  return pad(x, amounts);
}

/// The real signal whose spectrum starts with `half`. Each frequency stands for its mirror image
/// too, except the first, and the last of an even length, whose imaginary parts are ignored.
template <Operand X>
X real_signal(const X& half, const FourierTransform& transform, Index length) {
  const Index bins = length / 2 + 1;
  Shape shape = replaced(filled(half.dim() - transform.dim, 1), 0, bins);
  shape[-1] = 2;
  const auto weights = full<ElementOf<X>>(shape, 2);
  for (const Index alone : {Index{0}, length % 2 == 0 ? bins - 1 : 0}) {
    weights.mutable_data()[2 * alone] = 1;
    weights.mutable_data()[2 * alone + 1] = 0;
  }
  const X weighted = where(weights == 0, 0, cut_or_padded(half, transform.dim, bins) * weights);
  return select(apply(transform, cut_or_padded(weighted, transform.dim, length)), -1, 0);
}

template <Operand X>
X transformed(std::string_view op, X x, const fft::FftnOptions& options, bool inverse,
              RealSide real) {
  check_on_cpu(op, x);
  const FourierCall call = FourierCall::of(op, x.shape(), options, inverse, real);
  const auto step = [&](int i) {
    x = apply(call.along(i), cut_or_padded(x, call.dims[i], call.lengths[i]));
  };
  // A real signal's spectrum is halved along the last of the dimensions.
  if (real == RealSide::input) x = pad(unsqueeze(x, -1), {0, 1});
  if (real != RealSide::output) step(-1);
  if (real == RealSide::input) x = narrow(x, call.dims[-1], 0, call.lengths[-1] / 2 + 1);
  for (int i = 0; i + 1 < call.dims.rank(); ++i) step(i);
  return real == RealSide::output ? real_signal(x, call.along(-1), call.lengths[-1]) : x;
}

template <Operand X>
X shifted_by_half(std::string_view op, X x, const Shape& dims, bool inverse) {
  for (const Index dim : dims_to_shift(op, x.shape(), dims)) {
    const Index middle = (x.size(dim) + (inverse ? 0 : 1)) / 2;
    x = cat({slice(x, dim, middle), slice(x, dim, 0, middle)}, dim);
  }
  return x;
}

}  // namespace detail

namespace fft {

/// A real tensor as a complex one: it gains a last dimension of 2, with imaginary parts of zero.
template <FloatingOperand X>
X as_complex(const X& input) {
  return pad(unsqueeze(input, -1), {0, 1});
}

/// The transform of a complex tensor. For a real one use `rfft`, or `as_complex` first.
template <FloatingOperand X>
X fft(const X& input, const FftOptions& options = {}) {
  return detail::transformed("fft", input, detail::along_one(options), false,
                             detail::RealSide::neither);
}

/// The inverse of `fft`.
template <FloatingOperand X>
X ifft(const X& input, const FftOptions& options = {}) {
  return detail::transformed("ifft", input, detail::along_one(options), true,
                             detail::RealSide::neither);
}

/// The first `n / 2 + 1` frequencies of a real signal; the others are their conjugates.
template <FloatingOperand X>
X rfft(const X& input, const FftOptions& options = {}) {
  return detail::transformed("rfft", input, detail::along_one(options), false,
                             detail::RealSide::input);
}

/// The inverse of `rfft`. Give `n` for a signal of odd length.
template <FloatingOperand X>
X irfft(const X& input, const FftOptions& options = {}) {
  return detail::transformed("irfft", input, detail::along_one(options), true,
                             detail::RealSide::output);
}

/// `fft` along two dimensions.
template <FloatingOperand X>
X fft2(const X& input, const FftnOptions& options = {}) {
  return detail::transformed("fft2", input, detail::along_two(options), false,
                             detail::RealSide::neither);
}

/// The inverse of `fft2`.
template <FloatingOperand X>
X ifft2(const X& input, const FftnOptions& options = {}) {
  return detail::transformed("ifft2", input, detail::along_two(options), true,
                             detail::RealSide::neither);
}

/// `rfft` along the last of two dimensions, and `fft` along the rest.
template <FloatingOperand X>
X rfft2(const X& input, const FftnOptions& options = {}) {
  return detail::transformed("rfft2", input, detail::along_two(options), false,
                             detail::RealSide::input);
}

/// The inverse of `rfft2`. Give `s` if the last length is odd.
template <FloatingOperand X>
X irfft2(const X& input, const FftnOptions& options = {}) {
  return detail::transformed("irfft2", input, detail::along_two(options), true,
                             detail::RealSide::output);
}

/// `fft` along several dimensions.
template <FloatingOperand X>
X fftn(const X& input, const FftnOptions& options = {}) {
  return detail::transformed("fftn", input, options, false, detail::RealSide::neither);
}

/// The inverse of `fftn`.
template <FloatingOperand X>
X ifftn(const X& input, const FftnOptions& options = {}) {
  return detail::transformed("ifftn", input, options, true, detail::RealSide::neither);
}

/// `rfft` along the last of several dimensions, and `fft` along the rest.
template <FloatingOperand X>
X rfftn(const X& input, const FftnOptions& options = {}) {
  return detail::transformed("rfftn", input, options, false, detail::RealSide::input);
}

/// The inverse of `rfftn`. Give `s` if the last length is odd.
template <FloatingOperand X>
X irfftn(const X& input, const FftnOptions& options = {}) {
  return detail::transformed("irfftn", input, options, true, detail::RealSide::output);
}

/// Rolls `dims`, or all, so that frequency zero is in the middle. It cannot tell whether a tensor
/// is complex, so a last dimension of size 2 is rolled only if it is counted from the front.
template <Operand X>
X fftshift(const X& input, const Dims& dims = {}) {
  return detail::shifted_by_half("fftshift", input, dims, false);
}

/// The inverse of `fftshift`.
template <Operand X>
X ifftshift(const X& input, const Dims& dims = {}) {
  return detail::shifted_by_half("ifftshift", input, dims, true);
}

}  // namespace fft
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/fft.ipp"
#endif
