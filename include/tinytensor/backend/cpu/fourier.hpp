// The fast Fourier transform, for every length, in double.
#pragma once

#include <cmath>
#include <utility>

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/fourier.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Unlike that of std::complex, this product does not test its result for NaN.
template <class T>
struct Complex {
  T re;
  T im;

  Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  Complex operator*(Complex z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
  [[nodiscard]] Complex conjugate() const { return {re, -im}; }

  /// exp(-2 pi i k / n) for 0 <= k < n. Whole quarter turns are exact.
  static Complex root(Index k, Index n) {
    constexpr T quarter_turn = 1.5707963267948966;
    const T angle = quarter_turn * static_cast<T>(4 * k % n) / static_cast<T>(n);
    Complex z{std::cos(angle), -std::sin(angle)};
    for (Index turns = 4 * k / n; turns > 0; --turns) z = {z.im, -z.re};
    return z;
  }
};

/// Transforms lines whose length has only small prime factors, in one pass for each factor. This is
/// Stockham's order, in which each pass writes to the other buffer and no final shuffle is needed.
template <class T>
class MixedRadix {
 public:
  using Number = Complex<T>;
  static constexpr Index largest_radix = 31;

  static bool takes(Index length) {
    for (Index radix = 2; radix <= largest_radix; ++radix) {
      while (length % radix == 0) length /= radix;
    }
    return length == 1;
  }

  explicit MixedRadix(Index length) : length_(length), roots_(length) {
    for (Index k = 0; k < length; ++k) roots_.data()[k] = Number::root(k, length);
  }

  /// Overwrites both buffers, and returns the one that holds the result.
  Number* transform(Number* line, Number* spare) const {
    for (Index stride = 1, radix = 2; stride < length_; stride *= radix) {
      while (length_ / stride % radix != 0) ++radix;
      pass(line, spare, radix, stride);
      std::swap(line, spare);
    }
    return line;
  }

 private:
  /// Splits each of `stride` interleaved transforms into `radix` shorter ones.
  void pass(const Number* from, Number* to, Index radix, Index stride) const {
    const Number* const roots = roots_.data();
    const Index gap = length_ / radix;
    for (Index start = 0; start < gap; start += stride) {
      for (Index i = 0; i < stride; ++i) {
        const Number* const in = from + start + i;
        Number* const out = to + start * radix + i;
        if (radix == 2) {
          out[0] = in[0] + in[gap];
          out[stride] = (in[0] - in[gap]) * roots[start];
          continue;
        }
        for (Index k = 0; k < radix; ++k) {
          Number sum = in[0];
          for (Index j = 1, turn = 0; j < radix; ++j) {
            turn += turn + k < radix ? k : k - radix;
            sum = sum + in[j * gap] * roots[turn * gap];
          }
          out[k * stride] = sum * roots[start * k];
        }
      }
    }
  }

  Index length_;
  Scratch<Number> roots_;
};

/// Transforms lines of any length. One with a large prime factor takes Bluestein's way: since
/// 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with the chirp exp(i pi k^2 / n),
/// and that can be padded to a power of two.
template <class T>
class FourierPlan {
 public:
  using Number = Complex<T>;

  explicit FourierPlan(Index length)
      : length_(length),
        padded_(padded(length)),
        passes_(padded_),
        chirp_(padded_ == length ? 0 : length),
        filter_(padded_ == length ? 0 : buffer_size()) {
    if (padded_ == length) return;
    Number* const filter = filter_.data();
    for (Index k = 0; k < padded_; ++k) filter[k] = {};
    const Number share{1 / static_cast<T>(padded_), 0};
    for (Index k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
      chirp_.data()[k] = Number::root(square, 2 * length);
      filter[k] = filter[(padded_ - k) % padded_] = chirp_.data()[k].conjugate() * share;
    }
    spectrum_ = passes_.transform(filter, filter + padded_);
  }

  [[nodiscard]] Index buffer_size() const { return 2 * padded_; }

  /// Transforms the line at the start of `buffer`, and returns where in that the result is.
  Number* transform(Number* buffer) const {
    if (padded_ == length_) return passes_.transform(buffer, buffer + padded_);
    const Number* const chirp = chirp_.data();
    for (Index k = 0; k < padded_; ++k) buffer[k] = k < length_ ? buffer[k] * chirp[k] : Number{};
    Number* line = passes_.transform(buffer, buffer + padded_);
    // Conjugating before and after makes the second transform an inverse one.
    for (Index k = 0; k < padded_; ++k) buffer[k] = (line[k] * spectrum_[k]).conjugate();
    line = passes_.transform(buffer, buffer + padded_);
    for (Index k = 0; k < length_; ++k) line[k] = line[k].conjugate() * chirp[k];
    return line;
  }

 private:
  static Index padded(Index length) {
    if (MixedRadix<T>::takes(length)) return length;
    Index size = 1;
    while (size < 2 * length - 1) size *= 2;
    return size;
  }

  Index length_;
  Index padded_;
  MixedRadix<T> passes_;
  Scratch<Number> chirp_;
  Scratch<Number> filter_;
  const Number* spectrum_ = nullptr;
};

template <class T>
void run(const Fourier<T>& job) {
  // Double for either T, but in a way that compiles only once this kernel is used.
  using Wide = decltype(T{} * 1.0);
  if (job.count == 0) return;
  const FourierPlan<Wide> plan(job.length);
  // The inverse transform is the conjugate of the transform of the conjugate.
  const Wide sign = job.inverse ? -1 : 1;
  parallel_for(job.count, 30 * plan.buffer_size(), [&](Index begin, Index end) {
    const Scratch<Complex<Wide>> buffer(plan.buffer_size());
    for (Index line = begin; line < end; ++line) {
      const T* const in = job.in + 2 * line * job.length;
      T* const out = job.out + 2 * line * job.length;
      for (Index k = 0; k < job.length; ++k) buffer.data()[k] = {in[2 * k], sign * in[2 * k + 1]};
      const Complex<Wide>* const result = plan.transform(buffer.data());
      for (Index k = 0; k < job.length; ++k) {
        out[2 * k] = static_cast<T>(job.scale * result[k].re);
        out[2 * k + 1] = static_cast<T>(job.scale * sign * result[k].im);
      }
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
