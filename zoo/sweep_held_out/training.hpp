// Kernels with a backward pass, each with the input maker that its author would sweep it with.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <thread>
#include <tinytensor.hpp>
#include <tuple>
#include <vector>

namespace sweep_held_out {

namespace tt = tinytensor;
using Index = std::int64_t;

/// Adds a residual and takes the RMS norm, in bfloat16. The results are the norm and the sum.
namespace add_norm {

enum class Fault : std::uint8_t { none, pair_store, lost_chunk };

using tt::bfloat16;
using Tensor = tt::Tensor<bfloat16>;

/// Fills `sum` with one row of x + residual, and returns its inverse root mean square.
inline float add_row(const tt::Context<bfloat16>& context, Index row, std::vector<float>& sum) {
  const auto width = static_cast<Index>(sum.size());
  const Tensor x = context.input(0), residual = context.input(1);
  const bfloat16 *a = x.data() + row * width, *b = residual.data() + row * width;
  float squares = 0;
  for (Index c = 0; c < width; ++c) {
    sum[c] = static_cast<float>(a[c]) + static_cast<float>(b[c]);
    squares += sum[c] * sum[c];
  }
  return 1 / std::sqrt(squares / static_cast<float>(width) + 1e-5F);
}

inline auto forward(const tt::Context<bfloat16>& context, Fault fault) {
  const Tensor x = context.input(0), gain = context.input(2);
  const Index width = gain.numel(), rows = x.numel() / width;
  const Tensor normed = tt::empty_like(x), added = tt::empty_like(x);
  const bfloat16* g = gain.data();
  std::vector<float> sum(width);
  for (Index r = 0; r < rows; ++r) {
    const float scale = add_row(context, r, sum);
    bfloat16 *y = normed.mutable_data() + r * width, *s = added.mutable_data() + r * width;
    for (Index c = 0; c < width; ++c) y[c] = bfloat16(sum[c] * scale * static_cast<float>(g[c]));
    for (Index c = 0; c < width; c += 2) {
      const bool whole = c + 1 < width;
      s[c] = bfloat16(sum[c]);
      if (whole || fault == Fault::pair_store) s[c + 1] = bfloat16(whole ? sum[c + 1] : 0.F);
    }
  }
  return std::tuple{normed, added};
}

inline auto backward(const tt::Context<bfloat16>& context, const Tensor& dnormed,
                     const Tensor& dadded, Fault fault) {
  const Tensor gain = context.input(2);
  const Index width = gain.numel(), rows = dnormed.numel() / width;
  const Tensor dx = tt::empty_like(dnormed), dgain = tt::empty_like(gain);
  const bfloat16* g = gain.data();
  // With many rows, the gain's gradient is first summed in chunks of 64.
  const Index chunk = rows > 256 ? 64 : rows, chunks = (rows + chunk - 1) / chunk;
  std::vector<float> sum(width), partial(chunks * width);
  for (Index r = 0; r < rows; ++r) {
    const float scale = add_row(context, r, sum);
    const bfloat16 *dy = dnormed.data() + r * width, *ds = dadded.data() + r * width;
    bfloat16* out = dx.mutable_data() + r * width;
    float along = 0;
    for (Index c = 0; c < width; ++c) {
      const float term = static_cast<float>(dy[c]) * sum[c] * scale;
      partial[r / chunk * width + c] += term;
      along += term * static_cast<float>(g[c]) / static_cast<float>(width);
    }
    for (Index c = 0; c < width; ++c) {
      const float direct = static_cast<float>(dy[c]) * static_cast<float>(g[c]);
      out[c] = bfloat16((direct - sum[c] * scale * along) * scale + static_cast<float>(ds[c]));
    }
  }
  const Index merged = fault == Fault::lost_chunk ? rows / chunk : chunks;
  for (Index c = 0; c < width; ++c) {
    float total = 0;
    for (Index p = 0; p < merged; ++p) total += partial[p * width + c];
    dgain.mutable_data()[c] = bfloat16(total);
  }
  return std::vector{dx, dx, dgain};
}

inline tt::CustomOp<bfloat16, bfloat16> op(Fault fault) {
  return {.name = "add_norm",
          .torch = "F.rms_norm({0} + {1}, {2}.shape, {2}, 1e-5), {0} + {1}",
          .forward = [fault](tt::Context<bfloat16>& context) { return forward(context, fault); },
          .backward = [fault](const tt::Context<bfloat16>& context, const Tensor& dy,
                              const Tensor& ds) { return backward(context, dy, ds, fault); }};
}

inline auto inputs(tt::Sweep& sweep) {
  const auto batch = sweep.size("batch", 1, 4), time = sweep.size("time", 1, 128);
  const auto width = sweep.size("width", 1, 96);
  return std::tuple{tt::randn<bfloat16>({batch, time, width}),
                    tt::randn<bfloat16>({batch, time, width}), tt::randn<bfloat16>({width})};
}

}  // namespace add_norm

/// silu(gate) * up, on rows that may be slices of a wider tensor.
namespace swiglu {

enum class Fault : std::uint8_t { none, shared_stride, dense_backward };

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

inline tt::CustomOp<float> op(Fault fault) {
  tt::CustomOp<float> made{
      .name = "swiglu",
      .torch = "F.silu({0}) * {1}",
      .forward =
          [fault](tt::Context<float>& context) {
            const auto gate = context.input(0), up = context.input(1);
            const Index rows = gate.size(0), width = gate.size(1);
            const Index up_stride = (fault == Fault::shared_stride ? gate : up).stride(0);
            auto result = tt::empty<float>({rows, width});
            for (Index r = 0; r < rows; ++r) {
              const float *g = gate.data() + r * gate.stride(0), *u = up.data() + r * up_stride;
              float* out = result.mutable_data() + r * width;
              for (Index c = 0; c < width; ++c) out[c] = g[c] * sigmoid(g[c]) * u[c];
            }
            return result;
          },
      .backward =
          [fault](const tt::Context<float>& context, const tt::Tensor<float>& grad) {
            const auto gate = context.input(0), up = context.input(1);
            const Index rows = gate.size(0), width = gate.size(1);
            const bool dense = fault == Fault::dense_backward;
            const auto dgate = tt::empty_like(grad), dup = tt::empty_like(grad);
            for (Index r = 0; r < rows; ++r) {
              const float* g = gate.data() + r * (dense ? width : gate.stride(0));
              const float* u = up.data() + r * (dense ? width : up.stride(0));
              const float* dy = grad.data() + r * width;
              float *dg = dgate.mutable_data() + r * width, *du = dup.mutable_data() + r * width;
              for (Index c = 0; c < width; ++c) {
                const float s = sigmoid(g[c]);
                dg[c] = dy[c] * u[c] * s * (1 + g[c] * (1 - s));
                du[c] = dy[c] * (g[c] * s);
              }
            }
            return std::vector{dgate, dup};
          }};
  made.strided_rows = {0, 1};
  return made;
}

inline auto inputs(tt::Sweep& sweep) {
  const auto rows = sweep.size("rows", 1, 32), width = sweep.size("width", 1, 256);
  return std::tuple{tt::randn({rows, width}), tt::randn({rows, width})};
}

}  // namespace swiglu

/// Looks up rows of a table. From 512 tokens on, two threads share the backward pass.
namespace lookup {

enum class Fault : std::uint8_t { none, unused_rows, shared_rows };

inline auto backward(const tt::Context<float>& context, const tt::Tensor<float>& grad,
                     Fault fault) {
  const auto tokens = context.input<Index>(1);
  const auto result = tt::empty_like(context.input(0));
  const Index count = tokens.numel(), width = result.size(1), workers = count >= 512 ? 2 : 1;
  const Index* ids = tokens.data();
  const float* dy = grad.data();
  float* out = result.mutable_data();
  if (fault == Fault::unused_rows) {
    for (Index t = 0; t < count; ++t) std::fill_n(out + ids[t] * width, width, 0.F);
  } else {
    std::fill_n(out, result.numel(), 0.F);
  }
  const auto work = [&](Index worker) {
    for (Index t = 0; t < count; ++t) {
      if ((fault == Fault::shared_rows ? t : ids[t]) % workers != worker) continue;
      for (Index c = 0; c < width; ++c) out[ids[t] * width + c] += dy[t * width + c];
    }
  };
  std::thread second;
  if (workers == 2) second = std::thread(work, 1);
  work(0);
  if (second.joinable()) second.join();
  return std::vector{result};
}

inline tt::CustomOp<float> op(Fault fault) {
  return {
      .name = "lookup",
      .torch = "F.embedding({1}, {0})",
      .forward =
          [](tt::Context<float>& context) {
            const auto table = context.input(0);
            const auto ids = context.input<Index>(1);
            const Index count = ids.numel(), width = table.size(1);
            auto result = tt::empty<float>({count, width});
            for (Index t = 0; t < count; ++t) {
              std::copy_n(table.data() + ids.data()[t] * width, width,
                          result.mutable_data() + t * width);
            }
            return result;
          },
      .backward = [fault](const tt::Context<float>& context,
                          const tt::Tensor<float>& dy) { return backward(context, dy, fault); }};
}

inline auto inputs(tt::Sweep& sweep) {
  const auto vocabulary = sweep.size("vocabulary", 1, 256), width = sweep.size("width", 1, 128);
  const auto tokens = sweep.size("tokens", 1, 2048);
  return std::tuple{tt::randn({vocabulary, width}), tt::randint(0, vocabulary, {tokens})};
}

}  // namespace lookup

/// A causal convolution of each channel with a few taps of its own.
namespace causal_conv {

enum class Fault : std::uint8_t { none, short_sequence };

inline auto backward(const tt::Context<float>& context, const tt::Tensor<float>& grad,
                     Fault fault) {
  const auto input = context.input(0), weight = context.input(1);
  const Index time = input.size(1), taps = weight.size(1);
  const auto dinput = tt::empty_like(input), dweight = tt::zeros_like(weight);
  for (Index c = 0; c < input.size(0); ++c) {
    const float *x = input.data() + c * time, *dy = grad.data() + c * time;
    const float* w = weight.data() + c * taps;
    float *dx = dinput.mutable_data() + c * time, *dw = dweight.mutable_data() + c * taps;
    const auto gather = [&](Index t, Index reach) {
      float sum = 0;
      for (Index ahead = 0; ahead < reach; ++ahead) sum += dy[t + ahead] * w[taps - 1 - ahead];
      dx[t] = sum;
    };
    // The last few steps reach fewer outputs.
    const Index edge = time - (taps - 1);
    for (Index t = 0; t < edge; ++t) gather(t, taps);
    const Index first = fault == Fault::short_sequence ? edge : std::max<Index>(edge, 0);
    for (Index t = first; t < time; ++t) gather(t, time - t);
    for (Index back = 0; back < taps; ++back) {
      for (Index t = back; t < time; ++t) dw[taps - 1 - back] += dy[t] * x[t - back];
    }
  }
  return std::vector{dinput, dweight};
}

inline tt::CustomOp<float> op(Fault fault) {
  return {
      .name = "causal_conv",
      .torch = "F.conv1d(F.pad({0}, ({1}.shape[1] - 1, 0)), {1}[:, None], groups={0}.shape[0])",
      .forward =
          [](tt::Context<float>& context) {
            const auto input = context.input(0), weight = context.input(1);
            const Index time = input.size(1), taps = weight.size(1);
            auto result = tt::zeros_like(input);
            for (Index c = 0; c < input.size(0); ++c) {
              const float *x = input.data() + c * time, *w = weight.data() + c * taps;
              float* y = result.mutable_data() + c * time;
              for (Index back = 0; back < taps; ++back) {
                for (Index t = back; t < time; ++t) y[t] += x[t - back] * w[taps - 1 - back];
              }
            }
            return result;
          },
      .backward = [fault](const tt::Context<float>& context,
                          const tt::Tensor<float>& dy) { return backward(context, dy, fault); }};
}

inline auto inputs(tt::Sweep& sweep) {
  const auto channels = sweep.size("channels", 1, 16), time = sweep.size("time", 1, 256);
  const auto taps = sweep.size("taps", 2, 4);
  return std::tuple{tt::randn({channels, time}), tt::randn({channels, taps})};
}

}  // namespace causal_conv

}  // namespace sweep_held_out
