// Copies that stay in the graph.
#pragma once

#include <string_view>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {
namespace detail {

struct Clone {
  static constexpr OpType type = OpType::clone;
  static constexpr OpTraits traits{.moves_data = true};
  static constexpr std::string_view torch = "{0}.clone()";
  /// Otherwise the copy keeps the input's memory order.
  bool in_row_major;

  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  static void backward(Backward<T>& op);
};

}  // namespace detail

/// A copy that shares no elements with `input`. Its gradient goes to `input`.
template <Operand X>
X clone(const X& input) {
  return detail::apply(detail::Clone{false}, input);
}

/// `input` itself if it is row-major already, or else a row-major copy.
template <Operand X>
X contiguous(const X& input) {
  if (input.defined() && input.is_contiguous()) return input;
  return detail::apply(detail::Clone{true}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/copy.ipp"
#endif
