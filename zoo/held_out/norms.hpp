// RMS norm, layer norm and the unit-length norm of queries and keys.
#pragma once

#include <array>
#include <bit>
#include <numeric>

#include "cases.hpp"

namespace held_out::norms {

enum class Fault : std::uint8_t {
  none,
  epsilon_outside_root,
  narrow_squares,
  skipped_tail,
  projection_without_gain,
  raw_moments,
  sample_variance,
  lost_last_rows,
  no_floor,
};

struct Config {
  Format format = f32;
  bool round_before_gain = false;
  bool fast_rsqrt = false;
  Fault fault = Fault::none;
};

inline constexpr float epsilon = 1e-5F;

/// A guess from the bits and two Newton steps.
inline float fast_rsqrt(float x) {
  auto y = std::bit_cast<float>(0x5F3759DFU - (std::bit_cast<std::uint32_t>(x) >> 1U));
  for (int step = 0; step < 2; ++step) y *= 1.5F - 0.5F * x * y * y;
  return y;
}

inline float inverse_rms(const float* x, Index width, const Config& c) {
  constexpr Index lanes = 16;
  std::array<float, lanes> sums{};
  const Index end = c.fault == Fault::skipped_tail ? width / lanes * lanes : width;
  for (Index i = 0; i < end; ++i) {
    const float square = x[i] * x[i];
    sums[i % lanes] += c.fault == Fault::narrow_squares ? c.format(square) : square;
  }
  const float mean = std::accumulate(sums.begin(), sums.end(), 0.0F) / real(width);
  if (c.fault == Fault::epsilon_outside_root) return 1 / (std::sqrt(mean) + epsilon);
  return c.fast_rsqrt ? fast_rsqrt(mean + epsilon) : 1 / std::sqrt(mean + epsilon);
}

inline void rms_forward(float* out, const float* x, const float* gain, Rows rows, const Config& c) {
  for (Index row = 0; row < rows.count; ++row, x += rows.width, out += rows.width) {
    const float scale = inverse_rms(x, rows.width, c);
    for (Index i = 0; i < rows.width; ++i) {
      out[i] = (c.round_before_gain ? c.format(x[i] * scale) : x[i] * scale) * gain[i];
    }
  }
}

inline void rms_backward(float* dx, float* dgain, const float* dy, const float* x,
                         const float* gain, Rows rows, const Config& c) {
  const Index width = rows.width;
  for (Index row = 0; row < rows.count; ++row, x += width, dy += width, dx += width) {
    const float scale = inverse_rms(x, width, c);
    float projection = 0;
    for (Index i = 0; i < width; ++i) {
      const float share = dy[i] * (x[i] * scale);
      dgain[i] += share;
      projection += c.fault == Fault::projection_without_gain ? share : share * gain[i];
    }
    projection /= real(width);
    for (Index i = 0; i < width; ++i) dx[i] = scale * (dy[i] * gain[i] - x[i] * scale * projection);
  }
}

struct Moments {
  float mean;
  float inverse_deviation;

  [[nodiscard]] float normalise(float x) const { return (x - mean) * inverse_deviation; }
};

/// Welford's method.
inline Moments moments(const float* x, Index width, Fault fault) {
  float mean = 0;
  float squares = 0;
  for (Index i = 0; i < width; ++i) {
    const float step = x[i] - mean;
    mean += step / real(i + 1);
    squares += step * (x[i] - mean);
  }
  float variance = squares / real(fault == Fault::sample_variance ? width - 1 : width);
  if (fault == Fault::raw_moments) {
    variance = std::max(dot(x, x, width) / real(width) - mean * mean, 0.0F);
  }
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

inline void layer_forward(float* out, const float* x, const float* gain, const float* bias,
                          Rows rows, Fault fault) {
  for (Index row = 0; row < rows.count; ++row, x += rows.width, out += rows.width) {
    const Moments m = moments(x, rows.width, fault);
    for (Index i = 0; i < rows.width; ++i) out[i] = m.normalise(x[i]) * gain[i] + bias[i];
  }
}

inline void layer_backward(float* dx, float* dgain, float* dbias, const float* dy, const float* x,
                           const float* gain, Rows rows, Fault fault) {
  constexpr Index group = 8;
  const Index width = rows.width;
  const Index summed = fault == Fault::lost_last_rows ? rows.count / group * group : rows.count;
  for (Index row = 0; row < rows.count; ++row, x += width, dy += width, dx += width) {
    const Moments m = moments(x, width, fault);
    const float shift = dot(dy, gain, width) / real(width);
    float stretch = 0;
    for (Index i = 0; i < width; ++i) stretch += dy[i] * gain[i] * m.normalise(x[i]);
    stretch /= real(width);
    for (Index i = 0; i < width; ++i) {
      dx[i] = (dy[i] * gain[i] - shift - m.normalise(x[i]) * stretch) * m.inverse_deviation;
      dbias[i] += dy[i];
      if (row < summed) dgain[i] += dy[i] * m.normalise(x[i]);
    }
  }
}

inline void unit_forward(float* out, const float* x, Rows rows, Fault fault) {
  for (Index row = 0; row < rows.count; ++row, x += rows.width, out += rows.width) {
    const float length = std::sqrt(dot(x, x, rows.width));
    const float divisor = fault == Fault::no_floor ? length : std::max(length, 1e-12F);
    for (Index i = 0; i < rows.width; ++i) out[i] = x[i] / divisor;
  }
}

inline Op rms_norm(const Config& c) {
  Op op{.name = "rms_norm",
        .torch = "{0} * torch.rsqrt({0}.pow(2).mean(-1, keepdim=True) + 1e-5) * {1}",
        .precision = c.format.precision};
  op.forward = [c](Context& in) {
    const Tensor x = c.format(in.input(0));
    const Tensor out = tt::empty(x.shape());
    rms_forward(out.mutable_data(), x.data(), c.format(in.input(1)).data(), Rows(x), c);
    return c.format(out);
  };
  op.backward = [c](const Context& in, const Tensor& dy) {
    const Tensor x = c.format(in.input(0));
    const Tensor gain = c.format(in.input(1));
    const Tensor dx = tt::empty(x.shape());
    const Tensor dgain = tt::zeros(gain.shape());
    rms_backward(dx.mutable_data(), dgain.mutable_data(), c.format(dy).data(), x.data(),
                 gain.data(), Rows(x), c);
    return std::vector{c.format(dx), c.format(dgain)};
  };
  if (c.fast_rsqrt) {
    op.approximate = {{"rsqrt", 5e-6}};
    op.ranges = {{.input = 0, .low = -1e15, .high = 1e15}};
  }
  return op;
}

inline Op layer_norm(Format format, Fault fault = Fault::none) {
  Op op{.name = "layer_norm",
        .torch = "F.layer_norm({0}, {0}.shape[-1:], {1}, {2}, eps=1e-5)",
        .precision = format.precision};
  op.forward = [=](Context& in) {
    const Tensor x = format(in.input(0));
    const Tensor out = tt::empty(x.shape());
    layer_forward(out.mutable_data(), x.data(), format(in.input(1)).data(),
                  format(in.input(2)).data(), Rows(x), fault);
    return format(out);
  };
  op.backward = [=](const Context& in, const Tensor& dy) {
    const Tensor x = format(in.input(0));
    const Tensor gain = format(in.input(1));
    const Tensor dx = tt::empty(x.shape());
    const Tensor dgain = tt::zeros(gain.shape());
    const Tensor dbias = tt::zeros(gain.shape());
    layer_backward(dx.mutable_data(), dgain.mutable_data(), dbias.mutable_data(), format(dy).data(),
                   x.data(), gain.data(), Rows(x), fault);
    return std::vector{format(dx), format(dgain), format(dbias)};
  };
  return op;
}

inline Op unit_norm(Fault fault) {
  Op op{.name = "qk_norm", .torch = "F.normalize({0}, dim=-1)"};
  op.forward = [=](Context& in) {
    const Tensor x = in.input(0);
    Tensor out = tt::empty(x.shape());
    unit_forward(out.mutable_data(), x.data(), Rows(x), fault);
    return out;
  };
  return op;
}

inline Graph with_gain(Index tokens, Index width, double deviation = 1) {
  return [=](const Op& op, Inputs make) {
    const Variable x = make.hidden({tokens, width}, deviation);
    return op(x, make.normal({width}, 1, 0.3));
  };
}

inline Graph with_gain_and_bias(Index tokens, Index width, double mean = 0.5) {
  return [=](const Op& op, Inputs make) {
    const Variable x = make.hidden({tokens, width}) + mean;
    const Variable gain = make.normal({width}, 1, 0.3);
    return op(x, gain, make.normal({width}, 0, 0.1));
  };
}

inline Variable of_heads(const Op& op, Inputs make) { return op(make.hidden({4, 12, 64})); }

inline Cases cases() {
  using enum Fault;
  return {
      correct("rms-lanes", rms_norm({}), with_gain(20, 200)),
      correct("rms-rounded-twice", rms_norm({.format = bf16, .round_before_gain = true}),
              with_gain(32, 512, 3)),
      correct("rms-fast-rsqrt", forward_only(rms_norm({.fast_rsqrt = true})), with_gain(8, 384)),
      correct("layer-norm-welford", layer_norm(f16), with_gain_and_bias(27, 160)),
      forward_fault("rms-epsilon-outside", rms_norm({.fault = epsilon_outside_root}),
                    with_gain(16, 256, 0.1),
                    "Epsilon is added to the root of the mean square instead of under the root."),
      forward_fault("rms-half-squares", rms_norm({.format = f16, .fault = narrow_squares}),
                    with_gain(32, 256, 85),
                    "Squares are taken in half precision, so activations of 256 or more overflow."),
      forward_fault("rms-vector-tail", rms_norm({.format = bf16, .fault = skipped_tail}),
                    with_gain(24, 136),
                    "The sum of squares omits the elements after the last full vector of 16."),
      backward_fault("rms-projection", rms_norm({.format = bf16, .fault = projection_without_gain}),
                     with_gain(24, 96),
                     "The row sum in the input's gradient is not weighted by the gain."),
      forward_fault("layer-norm-raw-moments", layer_norm(f32, raw_moments),
                    with_gain_and_bias(16, 256, 200),
                    "The variance is E[x^2] - E[x]^2, which cancels when the mean is large."),
      forward_fault("layer-norm-sample-variance", layer_norm(f16, sample_variance),
                    with_gain_and_bias(20, 64),
                    "The variance is divided by the width minus one instead of by the width."),
      backward_fault("layer-norm-last-rows", layer_norm(f32, lost_last_rows),
                     with_gain_and_bias(65, 128),
                     "The gain's gradient omits the rows after the last full group of eight."),
      forward_fault("qk-norm-zero-row", unit_norm(no_floor), of_heads,
                    "The length has no lower bound, so a row of zeros gives NaN."),
  };
}

}  // namespace held_out::norms
