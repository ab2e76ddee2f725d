// Reading and adding at positions given by an index tensor.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {
namespace detail {

struct Gather {
  static constexpr OpType type = OpType::gather;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& index) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct ScatterAdd {
  static constexpr OpType type = OpType::scatter_add;
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& index, const Tensor<T>& source) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// `out[i][j] = input[index[i][j]][j]` for `dim` 0, and likewise for the others.
template <Operand X, OperandOf<std::int64_t> Indices>
auto gather(const X& input, Integer dim, const Indices& index) {
  return detail::apply(detail::Gather{dim}, input, index);
}

/// A copy of `input` with `out[index[i][j]][j] += source[i][j]` for `dim` 0, and so on.
template <NumericOperand X, OperandOf<std::int64_t> Indices, OperandLike<X> Source>
auto scatter_add(const X& input, Integer dim, const Indices& index, const Source& source) {
  return detail::apply(detail::ScatterAdd{dim}, input, index, source);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/gather.ipp"
#endif
