// Finds the elements that are not zero.
#pragma once

#include <concepts>
#include <cstddef>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {
namespace detail {

struct Nonzero {
  static constexpr OpType type = OpType::nonzero;
  static constexpr std::string_view torch = "torch.nonzero({0})";

  template <std::same_as<bool> T>
  static Tensor<Index> forward(const Tensor<T>& mask);
};

}  // namespace detail

/// The position of each element that is not zero, in row-major order, as [count, rank]. On a GPU it
/// waits for the input, since the result's size depends on it.
template <Operand X>
auto nonzero(const X& input) {
  return detail::apply(detail::Nonzero{}, cast<bool>(input));
}

/// The columns of `nonzero`, which is PyTorch's `as_tuple=True`. Rank 0 counts as one element.
template <Operand X>
auto where(const X& condition) {
  const auto positions = nonzero(condition.dim() == 0 ? flatten(condition) : condition);
  std::vector columns(static_cast<std::size_t>(positions.size(1)), positions);
  for (std::size_t d = 0; d < columns.size(); ++d) columns[d] = select(positions, 1, d);
  return columns;
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/nonzero.ipp"
#endif
