// Short combinations of arithmetic that PyTorch has names for.
#pragma once

#include <cmath>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/arithmetic_options.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/masking.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/predicates.hpp"
#include "tinytensor/ops/support/floating.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// `input` itself.
template <NumericOperand X>
X positive(const X& input) {
  return input;
}

/// `input * input`.
template <NumericOperand X>
X square(const X& input) {
  if constexpr (FloatingOperand<X>) {
    return pow(input, 2);
  } else {
    return input * input;
  }
}

/// `1 / input`. Integers give float.
template <Operand X>
auto reciprocal(const X& input) {
  TINYTENSOR_AS_ONE_OP(reciprocal, input);
  return 1 / detail::as_floating(input);
}

/// `a / b`.
template <class A, class B>
requires Operand<A> || Operand<B>
auto true_divide(const A& a, const B& b) { return div(a, b); }

/// `b - alpha * a`.
template <Operand A, class B>
requires NumericPair<A, B>
auto rsub(const A& a, const B& b, const AddOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(rsub, a, b, options);
  return b - (options.alpha == 1 ? a : detail::times_alpha<ElementOf<A>>("rsub", a, options.alpha));
}

/// The options of `addcmul` and `addcdiv`.
struct AddcOptions {
  /// Multiplies the product or the quotient.
  double value = 1;
};

/// `input + value * a * b`.
template <NumericOperand X, OperandLike<X> A, OperandLike<X> B>
auto addcmul(const X& input, const A& a, const B& b, const AddcOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(addcmul, input, a, b, options);
  if (options.value == 1) return input + a * b;
  return input + detail::times_alpha<ElementOf<X>>("addcmul", a, options.value) * b;
}

/// `input + value * a / b`.
template <FloatingOperand X, OperandLike<X> A, OperandLike<X> B>
auto addcdiv(const X& input, const A& a, const B& b, const AddcOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(addcdiv, input, a, b, options);
  return input + (options.value == 1 ? a : a * options.value) / b;
}

/// `start + weight * (end - start)`, where `weight` may be a number. It is exact at 0 and at 1.
template <FloatingOperand Start, OperandLike<Start> End, class Weight>
requires Combinable<Start, Weight>
auto lerp(const Start& start, const End& end, const Weight& weight) {
  TINYTENSOR_AS_ONE_OP(lerp, start, end, weight);
  // Each half is measured from its own end.
  const auto distance = end - start;
  if constexpr (Scalar<Weight>) {
    const auto share = static_cast<double>(weight);
    return std::abs(share) < 0.5 ? start + distance * share : end + distance * (share - 1);
  } else {
    const auto near = abs(weight) < 0.5;
    return where(near, start, end) + distance * where(near, weight, weight - 1);
  }
}

/// NumPy's name for `clamp`.
template <NumericOperand X>
X clip(const X& input, ClampBound<ElementOf<X>> min, ClampBound<ElementOf<X>> max = {}) {
  return clamp(input, min, max);
}

/// The same between two tensors.
template <NumericOperand X, OperandLike<X> Min = Tensor<ElementOf<X>>,
          OperandLike<X> Max = Tensor<ElementOf<X>>>
auto clip(const X& input, const Min& min, const Max& max = {}) {
  return clamp(input, min, max);
}

/// `clamp` from below, by a number or a tensor.
template <NumericOperand X, class Bound>
requires Combinable<X, Bound>
auto clamp_min(const X& input, const Bound& min) { return clamp(input, min); }

/// `clamp` from above, by a number or a tensor.
template <NumericOperand X, class Bound>
requires Combinable<X, Bound>
auto clamp_max(const X& input, const Bound& max) { return clamp(input, {}, max); }

/// The larger of each pair. Unlike in `maximum`, NaN loses, and in a tie `a` gets all the gradient.
template <NumericOperand A, OperandLike<A> B>
auto fmax(const A& a, const B& b) {
  return where((a >= b) | isnan(b), a, b);
}

/// The smaller of each pair, with the rules of `fmax`.
template <NumericOperand A, OperandLike<A> B>
auto fmin(const A& a, const B& b) {
  return where((a <= b) | isnan(b), a, b);
}

}  // namespace tinytensor
