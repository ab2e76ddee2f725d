// The short-time Fourier transform, and the windows that usually go with it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/fft.hpp"
#include "tinytensor/ops/index_select.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// One period of a raised cosine, from 0 up to 1 and back. If `periodic`, the last 0 is left out.
template <Floating T = float>
Tensor<T> hann_window(Integer window_length, Flag periodic = true) {
  detail::check(window_length >= 0, "hann_window: the length, ", window_length, ", is negative");
  Tensor<T> window = ones<T>({window_length});
  const auto period = static_cast<double>(window_length - (periodic ? 0 : 1));
  for (std::int64_t i = 0; i < window_length && window_length > 1; ++i) {
    const double height = std::sin(3.141592653589793 * static_cast<double>(i) / period);
    window.mutable_data()[i] = static_cast<T>(height * height);
  }
  return window;
}

/// A raised cosine like `hann_window`'s, from 0.08 up to 1 and back.
template <Floating T = float>
Tensor<T> hamming_window(Integer window_length, Flag periodic = true) {
  detail::check(window_length >= 0, "hamming_window: the length, ", window_length, ", is negative");
  return 1 - 0.92 * (1 - hann_window<T>(window_length, periodic));
}

/// The options of `stft`.
template <Floating T = float>
struct StftOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The distance between frames; by default `n_fft / 4`.
  std::optional<std::int64_t> hop_length{};
  /// The window's length; by default `n_fft`. A shorter one lies in the middle of the frame.
  std::optional<std::int64_t> win_length{};
  /// Multiplies each frame; by default all ones.
  Tensor<T> window{};
  /// Pads both ends, so that the middle of frame `t` is sample `t * hop_length`.
  bool center = true;
  /// The mode of that padding, as for `pad`.
  std::string pad_mode = "reflect";
  /// Divides by the root of `n_fft`.
  bool normalized = false;
  /// Keeps only the first `n_fft / 2 + 1` frequencies.
  bool onesided = true;
};

/// As the other `stft`, for a window that may be learnt.
template <FloatingOperand X, OperandLike<X> Window>
auto stft(const X& input, Integer n_fft, const Window& window,
          const StftOptions<ElementOf<X>>& options = {}) {
  using detail::check;
  detail::check_on_cpu("stft", input);
  const std::int64_t hop = options.hop_length.value_or(n_fft / 4);
  const std::int64_t width = options.win_length.value_or(n_fft);
  check(input.dim() == 1 || input.dim() == 2, "stft: input ", input.shape(),
        " must be [samples] or [batch, samples]");
  check(hop > 0 && width > 0 && width <= n_fft, "stft: hop_length ", hop, " and win_length ", width,
        " must be positive, and the window no longer than n_fft, ", n_fft);
  check(window.shape() == Shape{width}, "stft: the window is ", window.shape(),
        ", but win_length, which is n_fft by default, is ", width);
  check(!options.window.defined(), "stft: the window is given twice");
  X signal = unsqueeze(detail::autocast_input("stft", input), 0);
  if (options.center) signal = pad(signal, {n_fft / 2, n_fft / 2}, {.mode = options.pad_mode});
  check(n_fft <= signal.size(-1), "stft: n_fft ", n_fft, " is more than the ", signal.size(-1),
        " samples");
  const std::int64_t count = 1 + (signal.size(-1) - n_fft) / hop;
  const detail::IndicesFor<X> frame_numbers = arange(count);
  const auto samples = unsqueeze(frame_numbers * hop, 1) + arange(std::int64_t{n_fft});
  const Shape shape = detail::joined(detail::replaced(input.shape(), -1, count), {n_fft});
  const std::int64_t margin = (n_fft - width) / 2;
  const auto frames = reshape(index_select(signal, -1, flatten(samples)), shape) *
                      pad(window, {margin, n_fft - width - margin});
  const fft::FftOptions scaling{.norm = options.normalized ? "ortho" : "backward"};
  const auto spectra =
      options.onesided ? fft::rfft(frames, scaling) : fft::fft(fft::as_complex(frames), scaling);
  return transpose(spectra, -3, -2);
}

/// The spectra of overlapping frames of `n_fft` samples. A real input of [batch, samples], or with
/// no batch, gives a complex [batch, frequencies, frames, 2].
template <FloatingOperand X>
X stft(const X& input, Integer n_fft, StftOptions<ElementOf<X>> options = {}) {
  auto window = std::exchange(options.window, {});
  const std::int64_t width = options.win_length.value_or(n_fft);
  if (!window.defined()) window = ones<ElementOf<X>>({std::max<std::int64_t>(width, 0)});
  return stft(input, n_fft, window, options);
}

}  // namespace tinytensor
