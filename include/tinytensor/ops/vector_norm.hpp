// The p-norm of vectors.
#pragma once

#include <optional>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/reduction.hpp"

namespace tinytensor {
namespace detail {

/// Where the norm or an element is zero, so is the gradient, as in PyTorch.
struct VectorNorm {
  static constexpr OpType type = OpType::vector_norm;
  static constexpr OpTraits traits{.sums = Sums::always};
  Reduction over;
  double order;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  void reads(Reads& op) const;
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  /// The result, with the reduced dimensions kept.
  template <class T>
  [[nodiscard]] Tensor<T> measure(const Tensor<T>& x) const;
};

}  // namespace detail

namespace linalg {

/// `sum(abs(x)^ord)^(1 / ord)` over `dims`, or over everything; `ord` is 2 by default. 0 counts the
/// elements that are not zero, and `INFINITY` and `-INFINITY` give the largest and least magnitude.
template <FloatingOperand X>
X vector_norm(const X& x, std::optional<double> ord = {}, const Dims& dims = {},
              Flag keepdim = false) {
  return detail::apply(detail::VectorNorm{{dims, keepdim}, ord.value_or(2)}, x);
}

}  // namespace linalg
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/vector_norm.ipp"
#endif
