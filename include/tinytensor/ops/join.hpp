// Joining tensors along a dimension, and splitting them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/autograd/variable_list.hpp"
#include "tinytensor/ops/slice.hpp"

namespace tinytensor {
namespace detail {

struct Cat {
  static constexpr OpType type = OpType::cat;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim;
  std::size_t count;

  [[nodiscard]] std::string torch() const;
  /// The result keeps the memory order of the first tensor.
  template <Element T>
  Tensor<T> forward(const std::vector<Tensor<T>>& tensors) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct Stack {
  static constexpr OpType type = OpType::stack;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim;
  std::size_t count;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const std::vector<Tensor<T>>& tensors) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

Index size_to_split(std::string_view op, const AnyOperand& x, Index dim);

void check_split(const AnyOperand& x, const std::vector<Index>& sizes, Index dim);

}  // namespace detail

/// Joins tensors along a dimension that they have. A braced list may mix Tensors and Variables.
template <Operand X>
X cat(const std::vector<X>& tensors, Integer dim = 0) {
  return detail::apply_to_list(detail::Cat{dim, tensors.size()}, tensors);
}

/// The same, for a list in braces.
template <Operand X>
X cat(std::initializer_list<X> tensors, Integer dim = 0) {
  return cat(std::vector<X>(tensors), dim);
}

/// The same, for a list that mixes Tensors and Variables.
template <Floating T = float>
Variable<T> cat(const Variables<T>& tensors, Integer dim = 0) {
  return cat(tensors.items, dim);
}

/// Joins tensors of one shape along a new dimension.
template <Operand X>
X stack(const std::vector<X>& tensors, Integer dim = 0) {
  return detail::apply_to_list(detail::Stack{dim, tensors.size()}, tensors);
}

/// The same, for a list in braces.
template <Operand X>
X stack(std::initializer_list<X> tensors, Integer dim = 0) {
  return stack(std::vector<X>(tensors), dim);
}

/// The same, for a list that mixes Tensors and Variables.
template <Floating T = float>
Variable<T> stack(const Variables<T>& tensors, Integer dim = 0) {
  return stack(tensors.items, dim);
}

/// Views of consecutive parts along `dim`, whose `sizes` add up to the whole.
template <Operand X>
std::vector<X> split(const X& input, const std::vector<std::int64_t>& sizes, Integer dim = 0) {
  detail::check_split(input, sizes, dim);
  std::vector<X> parts;
  parts.reserve(sizes.size());
  std::int64_t at = 0;
  for (const std::int64_t size : sizes) {
    parts.push_back(narrow(input, dim, at, size));
    at += size;
  }
  return parts;
}

// Without this, a list of one size would be taken for a plain size.
template <Operand X>
std::vector<X> split(const X& input, std::initializer_list<std::int64_t> sizes, Integer dim = 0) {
  return split(input, std::vector<std::int64_t>(sizes), dim);
}

/// Views of parts of `size` along `dim`; the last may be smaller.
template <Operand X>
std::vector<X> split(const X& input, Integer size, Integer dim = 0) {
  const std::int64_t whole = detail::size_to_split("split", input, dim);
  detail::check(size > 0 || (size == 0 && whole == 0), "split: size ", size, " must be positive");
  if (whole == 0) return {input};
  std::vector<std::int64_t> sizes(static_cast<std::size_t>(whole / size), size);
  if (whole % size > 0) sizes.push_back(whole % size);
  return split(input, sizes, dim);
}

/// Views of at most `chunks` parts of one size along `dim`; the last may be smaller.
template <Operand X>
std::vector<X> chunk(const X& input, Integer chunks, Integer dim = 0) {
  const std::int64_t whole = detail::size_to_split("chunk", input, dim);
  detail::check(chunks > 0, "chunk: the number of chunks, ", chunks, ", must be positive");
  if (whole == 0) return std::vector<X>(static_cast<std::size_t>(chunks), input);
  return split(input, (whole - 1) / chunks + 1, dim);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/join.ipp"
#endif
