// The operators that reduce or accumulate along axes.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>

#include "tinytensor/onnx/indexing.hpp"

namespace tinytensor::detail::onnx {

template <class T>
bool reduces_nothing(const Call<T>& call) {
  return call.list("axes", 1).empty() && call.flag("noop_with_empty_axes");
}

/// Calls `reduce(x, dims, keepdim)` with the node's axes.
template <class T, class X, class Reduce>
X over_axes(const Call<T>& call, const X& x, Reduce reduce) {
  if (reduces_nothing(call)) return x;
  return reduce(x, dimensions(call.list("axes", 1), x.dim(), x.dim()), call.flag("keepdims", true));
}

template <class T, class X>
X summed(const Call<T>& call, const X& x) {
  return over_axes(call, x, [](const X& all, const Shape& dims, bool keep) -> X {
    return sum(all, dims, keep);
  });
}

/// The root of the sum of squares. At zero its gradient is zero, as for PyTorch's norms.
template <class T>
AnyVariable length(Call<T>& call) {
  if (reduces_nothing(call)) return abs(call.real(0));
  return over_axes(call, call.real(0), [](const Variable<T>& x, const Shape& dims, bool keep) {
    if (x.numel() == 0) return sum(x, dims, keep);
    // In units of a power of two near the largest element, no square overflows and not all vanish.
    const Tensor<T> unit = each(amax(abs(x.value()), dims, true), [](T largest) {
      return std::isnormal(largest) ? std::ldexp(T{1}, std::ilogb(largest)) : T{1};
    });
    const Variable<T> scaled = x / unit;
    const Variable<T> squares = sum(scaled * scaled, dims, keep);
    const Tensor<bool> zero = squares.value() == 0;
    return where(zero, 0, sqrt(where(zero, 1, squares))) * reshape(unit, squares.shape());
  });
}

/// Beside a term of 1, a rest of 3e-8 is rounded out of the sum, and the logarithm would be 0. So
/// near 1, the other terms are summed apart, and what was lost is added back as a constant.
template <class T>
AnyVariable logarithm_of_sum(Call<T>& call) {
  if (reduces_nothing(call)) return log(call.real(0));
  return over_axes(call, call.real(0), [](const Variable<T>& x, const Shape& dims, bool keep) {
    const Variable<T> total = sum(x, dims, keep);
    const Tensor<T> terms = x.value();
    const Tensor<T> rounded = total.value();
    const Tensor<bool> near_one = abs(rounded - 1) < 0.125;
    if (sum(near_one).item() == 0) return log(total);
    const Tensor<bool> is_one = terms == 1;
    const Tensor<T> excess =
        sum(where(is_one, 0, terms), dims, keep) + (sum(cast<T>(is_one), dims, keep) - 1);
    return log(total) + where(near_one, (excess - (rounded - 1)) / rounded, 0);
  });
}

template <class T>
AnyVariable averaged(Call<T>& call) {
  return over_axes(call, call.real(0),
                   [](const auto& x, const Shape& dims, bool keep) { return mean(x, dims, keep); });
}

template <class T, bool Largest>
AnyVariable extreme(Call<T>& call) {
  return call.same_type([&](auto get) {
    using X = decltype(get(0));
    return over_axes(call, get(0), [&](const X& x, const Shape& dims, bool keep) -> X {
      if (x.numel() > 0) return Largest ? amax(x, dims, keep) : amin(x, dims, keep);
      // The extreme of nothing is the far end of the type's range.
      using Limits = std::numeric_limits<ElementOf<X>>;
      const Shape shape = sum(value_of(x), dims, keep).shape();
      if (call.dtype(0) == DType::boolean) return full<ElementOf<X>>(shape, !Largest);
      const auto highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
      const auto lowest = Limits::has_infinity ? -highest : Limits::lowest();
      return full<ElementOf<X>>(shape, Largest ? lowest : highest);
    });
  });
}

/// Multiplies the halves of each dimension together until one element is left.
template <class X>
X product_over(X x, const Shape& dims, bool keep) {
  for (const Index dim : dims) {
    const auto d = static_cast<int>(dim);
    while (x.size(d) != 1) {
      const Index half = std::max<Index>(ceil_div(x.size(d), 2), 1);
      const Shape nothing = filled(x.dim(), 0);
      x = padded_with(x, nothing, replaced(nothing, d, 2 * half - x.size(d)), 1);
      x = slice(x, d, 0, half) * slice(x, d, half);
    }
  }
  return keep || dims.empty() ? x : squeeze(x, dims);
}

template <class T>
AnyVariable multiplied(Call<T>& call) {
  return call.same_type(
      [&](auto get) { return over_axes(call, get(0), product_over<decltype(get(0))>); });
}

template <class X>
X reversed(const X& x, int d) {
  return index_select(x, d, arange<Index>(x.size(d) - 1, -1, -1));
}

template <class T, bool Largest>
AnyVariable position_of_extreme(Call<T>& call) {
  const int d = call.axis(0);
  const bool keep = call.flag("keepdims", true);
  const bool last = call.flag("select_last_index");
  call.output_types[0] = int64_type;
  return call.dispatch([&](auto get) {
    const auto x = last ? reversed(value_of(get(0)), d) : value_of(get(0));
    const Tensor<Index> found = Largest ? argmax(x, d, keep) : argmin(x, d, keep);
    return last ? (x.size(d) - 1) - found : found;
  });
}

template <class T>
AnyVariable running_sum(Call<T>& call) {
  const int d = dimension(call.whole(1).item(), call.shape(0).rank());
  const bool backwards = call.flag("reverse");
  return call.same_type([&](auto get) {
    auto x = backwards ? reversed(get(0), d) : get(0);
    if (call.flag("exclusive") && x.size(d) > 0) {
      const Shape nothing = filled(x.dim(), 0);
      x = padded_with(x, replaced(nothing, d, 1), replaced(nothing, d, -1));
    }
    x = cumsum(x, d);
    return backwards ? reversed(x, d) : x;
  });
}

template <class T>
Operators<T> reductions() {
  using C = Call<T>&;
  constexpr std::string_view axes = "axes keepdims noop_with_empty_axes";
  constexpr std::string_view search = "axis keepdims select_last_index";
  return {
      {"ReduceSum", 1, 2, axes,
       [](C c) { return c.same_type([&](auto get) { return summed(c, get(0)); }); }},
      {"ReduceMean", 1, 2, axes, averaged<T>},
      {"ReduceMax", 1, 2, axes, extreme<T, true>},
      {"ReduceMin", 1, 2, axes, extreme<T, false>},
      {"ReduceProd", 1, 2, axes, multiplied<T>},
      {"ReduceL1", 1, 2, axes, [](C c) -> AnyVariable { return summed(c, abs(c.real(0))); }},
      {"ReduceL2", 1, 2, axes, length<T>},
      {"ReduceLogSum", 1, 2, axes, logarithm_of_sum<T>},
      {"ReduceLogSumExp", 1, 2, axes,
       [](C c) -> AnyVariable {
         return over_axes(c, c.real(0), [](const Variable<T>& x, const Shape& dims, bool keep) {
           return logsumexp(x, dims, keep);
         });
       }},
      {"ReduceSumSquare", 1, 2, axes,
       [](C c) -> AnyVariable { return summed(c, c.real(0) * c.real(0)); }},
      {"ArgMax", 1, 1, search, position_of_extreme<T, true>},
      {"ArgMin", 1, 1, search, position_of_extreme<T, false>},
      {"CumSum", 2, 2, "exclusive reverse", running_sum<T>},
  };
}

}  // namespace tinytensor::detail::onnx
