// Reductions that are built from others: variance, deviation and log-sum-exp.
#pragma once

#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/reduction.hpp"

namespace tinytensor {

/// The options of `var` and `std`.
struct VarOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The sum of squares is divided by the number of elements less this.
  double correction = 1;
  /// Keeps each reduced dimension, with size 1.
  bool keepdim = false;
};

namespace detail {

/// var, and std, which is its root. The mean is found first, so nothing cancels.
struct Variance {
  OpType type;
  Reduction over;
  double correction;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  void reads(Reads& op) const;
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] double degrees_of_freedom(const Shape& shape) const;
};

struct LogSumExp {
  static constexpr OpType type = OpType::logsumexp;
  Reduction over;
  int rank = 0;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x);
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// The variance over `dims`, or with `{}` over everything. It is unbiased by default.
template <FloatingOperand X>
X var(const X& input, const Dims& dims = {}, const VarOptions& options = {}) {
  return detail::apply(detail::Variance{OpType::var, {dims, options.keepdim}, options.correction},
                       input);
}

/// The square root of `var`.
template <FloatingOperand X>
X std(const X& input, const Dims& dims = {}, const VarOptions& options = {}) {
  return detail::apply(detail::Variance{OpType::std, {dims, options.keepdim}, options.correction},
                       input);
}

/// `log(sum(exp(input)))` over `dims`, computed without overflow.
template <FloatingOperand X>
X logsumexp(const X& input, const Dims& dims, Flag keepdim = false) {
  return detail::apply(detail::LogSumExp{{dims, keepdim}}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/statistics.ipp"
#endif
