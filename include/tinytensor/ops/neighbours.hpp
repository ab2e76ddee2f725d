// Ops on neighbouring elements along one dimension: windows of them, and their differences.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/copy.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/slice.hpp"

namespace tinytensor {
namespace detail {

struct SlidingView {
  static constexpr OpType type = OpType::unfold;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim;
  Index size;
  Index step;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// `Tensor.unfold`: a view of the windows of `size` elements that start every `step` along `dim`.
/// That dimension then counts the windows, and a new last one goes through each.
template <Operand X>
X unfold(const X& input, Integer dim, Integer size, Integer step) {
  return detail::apply(detail::SlidingView{dim, size, step}, input);
}

/// Each element less the one before it along `dim`, `n` times over; for bools, whether they differ.
/// `prepend` and `append` are joined to the input first.
template <Operand X>
X diff(const X& input, Integer n = 1, Integer dim = -1, const std::type_identity_t<X>& prepend = {},
       const std::type_identity_t<X>& append = {}) {
  detail::size_to_split("diff", input, dim);
  detail::check(n >= 0, "diff: n is ", n, ", but must not be negative");
  if (n == 0) return clone(input);
  X result = prepend.defined() ? cat({prepend, input}, dim) : input;
  if (append.defined()) result = cat({result, append}, dim);
  for (std::int64_t round = 0; round < n && result.size(dim) > 0; ++round) {
    if constexpr (OperandOf<X, bool>) {
      result = ne(slice(result, dim, 1), slice(result, dim, 0, -1));
    } else {
      result = slice(result, dim, 1) - slice(result, dim, 0, -1);
    }
  }
  return result;
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/neighbours.ipp"
#endif
