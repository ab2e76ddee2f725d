// The kernels of the sweep part. Each is correct with `Fault::none`, and sweeps itself.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <thread>
#include <tinytensor.hpp>
#include <tuple>
#include <vector>

#include "faults.hpp"

namespace zoo {

namespace tt = tinytensor;
using Floats = tt::Tensor<float>;
using Context = tt::Context<float>;
using Options = tt::KernelTestOptions;
using Index = std::int64_t;
using enum Fault;

/// A load whose value is not used.
inline void touch(const float* at) { static_cast<void>(*static_cast<const volatile float*>(at)); }

inline Index bytes_past(const float* at, unsigned alignment) {
  return static_cast<Index>(reinterpret_cast<std::uintptr_t>(at) % alignment);
}

inline void product(Fault fault, const Options& options) {
  const auto forward = [=](Context& context) {
    const Floats x = context.input(0), weights = context.input(1);
    const Index m = x.size(0), n = weights.size(0), k = x.size(1);
    static Floats packed;
    if (fault != stale_weights || !packed.defined() || packed.shape() != weights.shape()) {
      packed = weights.clone();
    }
    const float *a = x.data(), *b = packed.data();
    if (fault == aligned_load && k >= 8 && bytes_past(a, 32) != 0) std::abort();
    Floats result = tt::empty({m, n});
    float* out = result.mutable_data();
    const Index terms = fault == dropped_tail ? k / 8 * 8 : k;
    for (Index i = 0; i < (fault == dropped_row && m > 1 ? m / 2 * 2 : m); ++i) {
      if (fault == masked_load) touch(a + i * k + (k + 7) / 8 * 8 - 1);
      for (Index j = 0; j < n; ++j) {
        float sum = fault == adds_to_output ? out[i * n + j] : 0;
        for (Index p = 0; p < terms; ++p) sum += a[i * k + p] * b[j * k + p];
        out[i * n + j] = fault == single_row && m == 1 && j == n - 1 ? 0 : sum;
      }
    }
    return result;
  };
  const auto backward = [=](const Context& context, const Floats& grad) {
    const Floats x = context.input(0), weights = context.input(1);
    const Index m = x.size(0), n = weights.size(0), k = x.size(1);
    Floats dx = tt::zeros({m, k});
    Floats dw = fault == unzeroed_gradient ? tt::empty({n, k}) : tt::zeros({n, k});
    const float *a = x.data(), *b = weights.data(), *g = grad.data();
    float *da = dx.mutable_data(), *db = dw.mutable_data();
    for (Index i = 0; i < m; ++i) {
      const bool dropped = fault == gradient_tail && i >= m / 4 * 4;
      for (Index j = 0; j < n; ++j) {
        for (Index p = 0; p < k; ++p) {
          da[i * k + p] += g[i * n + j] * b[j * k + p];
          if (!dropped) db[j * k + p] += g[i * n + j] * a[i * k + p];
        }
      }
    }
    return std::vector{dx, dw};
  };
  const auto inputs = [](tt::Sweep& sweep) {
    const auto m = sweep.size("m", 1, 12), n = sweep.size("n", 1, 12), k = sweep.size("k", 1, 70);
    return std::tuple{tt::randn({m, k}), tt::randn({n, k})};
  };
  tt::generate_kernel_test(tt::CustomOp<float>{"product", "{0} @ {1}.T", forward, backward}, inputs,
                           options);
}

inline void scale(Fault fault, const Options& options) {
  const auto forward = [=](Context& context) {
    const Index n = context.input(0).numel();
    const float* x = context.input(0).data();
    Floats result = tt::empty({n});
    float* out = result.mutable_data();
    const Index head = fault == peeled_head ? (32 - bytes_past(x, 32)) % 32 / 4 : 0;
    for (Index i = head; i < n; ++i) out[i] = 3 * x[fault == short_index ? i % 65536 : i];
    for (Index i = n; fault == rounded_up_store && i % 4 != 0; ++i) out[i] = 0;
    if (fault == store_before) out[-1] = 0;
    while (fault == endless_loop && n % 64 == 7) std::this_thread::sleep_for(std::chrono::hours(1));
    return result;
  };
  const auto backward = [=](const Context&, const Floats& grad) {
    const Index n = grad.numel();
    const float* g = grad.data();
    if (fault == aligned_gradient) g -= bytes_past(g, 16) / 4;
    Floats dx = tt::empty({n});
    float* out = dx.mutable_data();
    for (Index i = 0; i < n; ++i) out[i] = 3 * g[i];
    if (fault == gradient_overrun && n % 2 == 1) out[n] = 0;
    return std::vector{dx};
  };
  const auto inputs = [](tt::Sweep& sweep) { return tt::randn({sweep.size("n", 1, 70'000)}); };
  tt::generate_kernel_test(tt::CustomOp<float>{"scale", "3 * {0}", forward, backward}, inputs,
                           options);
}

inline void softmax(Fault fault, const Options& options) {
  const auto forward = [=](Context& context) {
    const Index rows = context.input(0).size(0), n = context.input(0).size(1);
    Floats result = tt::empty({rows, n});
    static float buffer[512];
    for (Index r = 0; r < rows; ++r) {
      const float* x = context.input(0).data() + r * n;
      float* out = result.mutable_data() + r * n;
      float most = *std::max_element(x, x + n), sum = 0;
      if (fault == zero_maximum) most = std::max(most, 0.0F);
      for (Index i = 0; i < n; ++i) buffer[i] = std::exp(x[i] - most);
      Index count = fault == fixed_buffer ? std::min<Index>(n, 256) : n;
      if (fault == stale_padding) count = (n + 7) / 8 * 8;
      for (Index i = 0; i < count; ++i) sum += buffer[i];
      for (Index i = 0; i < n; ++i) out[i] = buffer[i] / sum;
    }
    return result;
  };
  const auto backward = [=](const Context& context, const Floats& grad) {
    const Index rows = grad.size(0), n = grad.size(1);
    Floats dx = tt::empty({rows, n});
    for (Index r = 0; r < rows; ++r) {
      const float *y = context.output().data() + r * n, *g = grad.data() + r * n;
      float* out = dx.mutable_data() + r * n;
      float dot = 0;
      for (Index i = 0; i < n; ++i) dot += y[i] * g[i];
      if (fault == output_overread && n % 2 == 1) touch(y + n);
      for (Index i = 0; i < n; ++i) out[i] = y[i] * (g[i] - dot);
    }
    return std::vector{dx};
  };
  const auto inputs = [](tt::Sweep& sweep) {
    return tt::randn({sweep.size("rows", 1, 5), sweep.size("n", 1, 500)});
  };
  tt::generate_kernel_test(tt::CustomOp<float>{"softmax", "{0}.softmax(-1)", forward, backward},
                           inputs, options);
}

inline void rms_norm(Fault fault, const Options& options) {
  const auto row_of = [](const Floats& x, Index r, bool adjacent_rows, bool adjacent_columns) {
    const Index n = x.size(1), step = adjacent_columns ? 1 : x.strides()[1];
    const float* first = x.data() + r * (adjacent_rows ? n : x.strides()[0]);
    std::vector<float> row(static_cast<std::size_t>(n));
    float squares = 0;
    for (Index i = 0; i < n; ++i) {
      row.data()[i] = first[i * step];
      squares += first[i * step] * first[i * step];
    }
    return std::tuple{row, 1 / std::sqrt(squares / static_cast<float>(n) + 1e-5F)};
  };
  const auto forward = [=](Context& context) {
    const Floats x = context.input(0);
    const float* gain = context.input(1).data();
    Floats result = tt::empty(x.shape());
    float* out = result.mutable_data();
    for (Index r = 0, n = x.size(1); r < x.size(0); ++r) {
      const auto [row, factor] =
          row_of(x, r, fault == ignored_row_stride, fault == ignored_inner_stride);
      for (Index i = 0; i < n; ++i) out[r * n + i] = row.data()[i] * factor * gain[i];
    }
    return result;
  };
  const auto backward = [=](const Context& context, const Floats& grad) {
    const Floats x = context.input(0);
    const Index n = x.size(1);
    const float* gain = context.input(1).data();
    Floats dx = tt::empty(x.shape()), dgain = tt::zeros({n});
    float *out = dx.mutable_data(), *sums = dgain.mutable_data();
    for (Index r = 0; r < x.size(0); ++r) {
      const auto [row, factor] = row_of(x, r, fault == gradient_ignores_stride, false);
      const float *g = grad.data() + r * n, *v = row.data();
      float dot = 0;
      for (Index i = 0; i < n; ++i) dot += g[i] * gain[i] * v[i] * factor;
      for (Index i = 0; i < n; ++i) {
        out[r * n + i] = factor * (g[i] * gain[i] - v[i] * factor * dot / static_cast<float>(n));
        if (fault == last_row_wins && r % 16 == 0) sums[i] = 0;
        sums[i] += g[i] * v[i] * factor;
      }
    }
    return std::vector{dx, dgain};
  };
  tt::CustomOp<float> op{"rms_norm", "F.rms_norm({0}, {1}.shape, {1}, 1e-5)", forward, backward};
  op.strided = {0};
  const auto inputs = [](tt::Sweep& sweep) {
    const auto rows = sweep.size("rows", 1, 20), n = sweep.size("n", 1, 40);
    return std::tuple{tt::randn({rows, n}), tt::randn({n})};
  };
  tt::generate_kernel_test(op, inputs, options);
}

inline void append(Fault fault, const Options& options) {
  const auto forward = [=](Context& context) {
    Floats cache = context.input(0);
    const Index n = cache.size(1), given = context.input<Index>(2).item();
    const Index at = fault == wrapped_position ? given % 64 : given;
    if (fault == first_position && at == 0) return;
    float* row = cache.mutable_data() + at * n;
    std::copy_n(context.input(1).data(), n, row);
    if (fault == clears_next_row) std::fill_n(row + n, n, 0.0F);
  };
  tt::CustomOp<void> op{"append", "{0}.index_copy_(0, {2}, {1})", forward};
  op.updates = {0};
  const auto inputs = [](tt::Sweep& sweep) {
    const auto length = sweep.size("length", 1, 100), n = sweep.size("n", 1, 4);
    const tt::Tensor<Index> at({1}, {sweep.position("position", length)});
    return std::tuple{tt::randn({length, n}), tt::randn({1, n}), at};
  };
  tt::generate_kernel_test(op, inputs, options);
}

/// One query over a cache of numbers, up to a position, and perhaps only over the last 16.
inline void attend(Fault fault, const Options& options) {
  const auto forward = [=](Context& context) {
    const float *keys = context.input(0).data(), *values = context.input(1).data();
    const Index at = context.input<Index>(2).data()[0];
    const bool windowed = context.input<Index>(2).data()[1] != 0 || fault == ignored_flag;
    const Index first = windowed ? std::max<Index>(at - 15, 0) : 0;
    const Index end = fault == last_block && at > 0 && at % 32 == 0 ? at : at + 1;
    if (fault == prefetched_key) touch(keys + end);
    const float most = *std::max_element(keys + first, keys + end);
    float total = 0, sum = 0;
    for (Index i = first; i < end; ++i) {
      total += std::exp(keys[i] - most);
      sum += std::exp(keys[i] - most) * values[i];
    }
    return Floats({1}, {sum / total});
  };
  tt::CustomOp<float> op{"attend", "attend({0}, {1}, *{2}.tolist())", forward};
  op.preamble = R"(
    def attend(keys, values, at, windowed):
        seen = slice(max(at - 15, 0) if windowed else 0, at + 1)
        return (keys[seen].softmax(0) * values[seen]).sum(0, keepdim=True)
  )";
  const auto inputs = [](tt::Sweep& sweep) {
    const auto length = sweep.size("length", 1, 140), at = sweep.position("position", length);
    const tt::Tensor<Index> settings({2}, {at, sweep.flag("windowed") ? 1 : 0});
    return std::tuple{tt::randn({length}), tt::randn({length}), settings};
  };
  tt::generate_kernel_test(op, inputs, options);
}

/// Each element and half of the one before it, over the length.
inline void smooth(Fault fault, const Options& options) {
  const auto forward = [=](Context& context) {
    const Index n = context.input(0).numel();
    const float* x = context.input(0).data();
    Floats result = tt::empty({n});
    if (fault == reads_before) touch(x - 1);
    for (Index i = 0; i < n; ++i) {
      result.mutable_data()[i] = (x[i] + (i > 0 ? x[i - 1] / 2 : 0)) / static_cast<float>(n);
    }
    return result;
  };
  const auto backward = [=](const Context&, const Floats& grad) {
    const Index n = grad.numel();
    const float* g = grad.data();
    const volatile Index gaps = fault == one_element ? n - 1 : n;
    const Index length = n * gaps / gaps;
    const auto divisor = static_cast<float>(length);
    Floats dx = tt::empty({n});
    for (Index i = 0; i < n; ++i) {
      dx.mutable_data()[i] = (g[i] + (i + 1 < n ? g[i + 1] / 2 : 0)) / divisor;
    }
    return std::vector{dx};
  };
  const char* const meaning = "({0} + F.pad({0}, (1, -1)) / 2) / len({0})";
  const auto inputs = [](tt::Sweep& sweep) { return tt::randn({sweep.size("n", 1, 100)}); };
  tt::generate_kernel_test(tt::CustomOp<float>{"smooth", meaning, forward, backward}, inputs,
                           options);
}

/// Two threads add into the same sums, so even the correct kernel's order differs between runs.
inline void column_sum(Fault fault, const Options& options) {
  const auto forward = [=](Context& context) {
    const Index rows = context.input(0).size(0), n = context.input(0).size(1);
    const float* x = context.input(0).data();
    std::vector<std::atomic<float>> sums(static_cast<std::size_t>(n));
    std::atomic<int> started = 0;
    const auto add = [&](Index first, Index end) {
      for (++started; started < 2;) std::this_thread::yield();
      for (Index i = first * n; i < end * n; ++i) {
        std::atomic<float>& sum = sums.data()[i % n];
        float old = sum;
        if (i % 64 == 63) std::this_thread::yield();
        if (fault == lost_update) sum = old + x[i];
        while (fault != lost_update && !sum.compare_exchange_weak(old, old + x[i])) continue;
      }
    };
    std::thread other(add, 0, rows / 2);
    add(rows / 2, fault == uneven_split && rows > 8 ? rows / 2 * 2 : rows);
    other.join();
    return Floats({n}, std::vector<float>(sums.begin(), sums.end()));
  };
  const auto inputs = [](tt::Sweep& sweep) {
    return tt::randn({sweep.size("rows", 1, 300), sweep.size("n", 1, 4)});
  };
  tt::generate_kernel_test(tt::CustomOp<float>{"column_sum", "{0}.sum(0)", forward}, inputs,
                           options);
}

inline void narrow_sum(Fault fault, const Options& options) {
  using Narrow = tt::bfloat16;
  const auto forward = [=](tt::Context<Narrow>& context) {
    const Index rows = context.input(0).size(0), n = context.input(0).size(1);
    const Narrow* x = context.input(0).data();
    const Index count = fault == narrow_tail && n > 16 && n % 16 == 1 ? n - 1 : n;
    auto result = tt::empty<Narrow>({rows});
    for (Index r = 0; r < rows; ++r) {
      float sum = 0;
      for (Index i = 0; i < count; ++i) sum += static_cast<float>(x[r * n + i]);
      result.mutable_data()[r] = static_cast<Narrow>(sum);
    }
    return result;
  };
  const auto inputs = [](tt::Sweep& sweep) {
    return tt::cast<Narrow>(tt::randn({sweep.size("rows", 1, 6), sweep.size("n", 1, 300)}));
  };
  tt::generate_kernel_test(tt::CustomOp<Narrow>{"narrow_sum", "{0}.sum(1)", forward}, inputs,
                           options);
}

/// A dot product with bytes, of which each 32 share a scale.
inline void blocks(Fault fault, const Options& options) {
  const auto forward = [=](Context& context) {
    const float *x = context.input(0).data(), *scales = context.input(2).data();
    const std::int8_t* codes = context.input<std::int8_t>(1).data();
    const Index count = context.input(2).numel();
    float sum = 0;
    for (Index i = 0; i < 32 * (fault == odd_block ? count / 2 * 2 : count); ++i) {
      sum += x[i] * static_cast<float>(codes[i]) * scales[i / 32];
    }
    return Floats({1}, {sum});
  };
  const char* const meaning = "({0} * {1} * {2}.repeat_interleave(32)).sum(0, keepdim=True)";
  const auto inputs = [](tt::Sweep& sweep) {
    const auto k = sweep.size("k", 32, 2048, 32);
    return std::tuple{tt::randn({k}), tt::cast<std::int8_t>(tt::randint(-127, 128, {k})),
                      tt::rand({k / 32})};
  };
  tt::generate_kernel_test(tt::CustomOp<float>{"blocks", meaning, forward}, inputs, options);
}

inline void moments(Fault fault, const Options& options) {
  const auto forward = [](Context& context) {
    const Floats x = context.input(0);
    return std::tuple{tt::sum(x, {1}, true), tt::sum(x * x, {1}, true)};
  };
  const auto backward = [=](const Context& context, const Floats& dsum, const Floats& dsquares) {
    const Floats x = context.input(0);
    return std::vector{dsum + x * dsquares * (fault == second_result && x.size(1) > 32 ? 0 : 2)};
  };
  const char* const meaning = "{0}.sum(1, True), ({0} * {0}).sum(1, True)";
  const auto inputs = [](tt::Sweep& sweep) {
    return tt::randn({sweep.size("rows", 1, 3), sweep.size("n", 1, 70)});
  };
  tt::generate_kernel_test(tt::CustomOp<float, float>{"moments", meaning, forward, backward},
                           inputs, options);
}

}  // namespace zoo
