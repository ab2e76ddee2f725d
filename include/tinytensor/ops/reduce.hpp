// Sums and means, and what all reductions share.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/reduction.hpp"

namespace tinytensor {
namespace detail {

struct Sum {
  static constexpr OpType type = OpType::sum;
  static constexpr OpTraits traits{.sums = Sums::always};
  Reduction over;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct Mean {
  static constexpr OpType type = OpType::mean;
  static constexpr OpTraits traits{.sums = Sums::always};
  Reduction over;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// The sum over `dims`, or over everything. Bools are counted, as int64.
template <Operand X>
auto sum(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  return detail::apply(detail::Sum{{dims, keepdim}}, detail::as_summed(input));
}

/// The mean over `dims`, or over everything.
template <FloatingOperand X>
X mean(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  return detail::apply(detail::Mean{{dims, keepdim}}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/reduce.ipp"
#endif
