// Element-wise stages on the CPU. Each passes over a block that is small enough to stay in the
// cache, so any list of them costs little more than one, and no kernel is compiled for each list.
#pragma once

#include <algorithm>
#include <concepts>
#include <numbers>

#include "tinytensor/backend/cpu/math.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"
#include "tinytensor/backend/inference.hpp"
#include "tinytensor/formulas/activation.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// The rows from `top` to `bottom - 1`, in the columns from `left` to `right - 1`.
struct StageBlock {
  Index top;
  Index bottom;
  Index left;
  Index right;
};

/// Stores `function(x, load)`, where `load(operand)` gives the operand's elements that go with `x`.
template <class P, class T, class Function>
TINYTENSOR_INLINE void map_block(T* out, const T* in, Index columns, const StageBlock& block,
                                 Index repeat, const Function& function) {
  // Whole rows are one long row, unless an operand repeats.
  const Index joined =
      repeat == 1 && block.right - block.left == columns ? block.bottom - block.top : 1;
  const Index length = joined * (block.right - block.left);
  Index other = block.top / repeat * columns + block.left;
  Index uses = repeat - block.top % repeat;
  for (Index row = block.top; row < block.bottom; row += joined) {
    const Index start = row * columns + block.left;
    for (Index j = 0; j < length; j += P::width) {
      const Index lanes = length - j;
      const auto load = [&](const T* operand) TINYTENSOR_INLINE_LAMBDA {
        return P::load(operand + other + j, lanes);
      };
      P(function(P::load(in + start + j, lanes), load)).store(out + start + j, lanes);
    }
    if (--uses == 0) {
      uses = repeat;
      other += columns;
    }
  }
}

/// SiLU in two thirds of the formula's steps, whose sigmoid is more exact far below zero.
template <class P>
TINYTENSOR_INLINE P quick_silu(const P& x) {
  if constexpr (std::same_as<typename P::value_type, float>) {
    const P power = x * -std::numbers::log2e_v<float>;
    const P above = where(-125 > power, -125, power);
    return x / (1 + exp2_in_range(where(128 < above, 128, above)));
  } else {
    return Silu::forward(x);
  }
}

template <class T>
void apply_stage(T* out, const T* in, Index columns, StageBlock block, Stage<T> stage) {
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    const P a = stage.a;
    const P b = stage.b;
    // NaN passes.
    const auto between = [](const P& x, const P& low, const P& high) TINYTENSOR_INLINE_LAMBDA {
      const P raised = where(low > x, low, x);
      return where(high < raised, high, raised);
    };
#define TINYTENSOR_STAGE(kind, formula)                                    \
  case StageKind::kind:                                                    \
    return map_block<P>(out, in, columns, block, stage.repeat,             \
                        [&](const P& x, [[maybe_unused]] const auto& load) \
                            TINYTENSOR_INLINE_LAMBDA { return formula; })
    switch (stage.kind) {
      TINYTENSOR_STAGE(add, x + load(stage.y));
      TINYTENSOR_STAGE(multiply, x * load(stage.y));
      TINYTENSOR_STAGE(affine, fma(x, load(stage.y), load(stage.z)));
      TINYTENSOR_STAGE(leaky, where(x > 0, x, x * load(stage.y)));
      TINYTENSOR_STAGE(clamp, between(x, a, b));
      TINYTENSOR_STAGE(hard_sigmoid, between(fma(x, a, b), 0, 1));
      TINYTENSOR_STAGE(hard_swish, x * between(fma(x, a, b), 0, 1));
      TINYTENSOR_STAGE(sigmoid, Sigmoid::forward(x));
      TINYTENSOR_STAGE(silu, quick_silu(x));
      TINYTENSOR_STAGE(gelu, Gelu::forward(x));
      TINYTENSOR_STAGE(tanh_gelu, TanhGelu::forward(x));
    }
#undef TINYTENSOR_STAGE
  });
}

template <class T>
void apply_stages(const Stages<T>& job, const StageBlock& block) {
  const T* from = job.in;
  for (const Stage<T>& stage : job.stages) {
    apply_stage(job.out, from, job.columns, block, stage);
    from = job.out;
  }
}

template <class T>
void run(const Stages<T>& job) {
  const Index step = ceil_div(4096, job.columns);
  const Index cost = job.columns * static_cast<Index>(job.stages.size());
  parallel_for(job.rows, cost, [&](Index begin, Index end) {
    for (Index top = begin; top < end; top += step) {
      apply_stages(job, {top, std::min(top + step, end), 0, job.columns});
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
