// The `reduction` option of the losses.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/variable.hpp"

namespace tinytensor::detail {

/// How a loss's terms become its result.
class LossReduction {
 public:
  /// Throws, and names `op`, unless `name` is "none", "mean" or "sum".
  TINYTENSOR_DEFINE LossReduction(std::string_view op, std::string_view name);

  [[nodiscard]] bool is_none() const { return none_; }
  [[nodiscard]] bool is_mean() const { return mean_; }
  /// As PyTorch's keyword argument.
  [[nodiscard]] std::string spell() const;

  template <FloatingOperand X>
  X reduce(const X& terms) const {
    return none_ ? terms : mean_ ? mean(terms) : sum(terms);
  }

  /// The gradient of each of `count` terms, shaped to broadcast against them.
  template <class T>
  Variable<T> per_term(const Variable<T>& grad, Index count) const {
    return mean_ ? grad / count : grad;
  }

 private:
  bool none_;
  bool mean_;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/loss_reduction.ipp"
#endif
