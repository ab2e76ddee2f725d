// Sums of products whose dimensions are matched by letter or by position: einsum and tensordot.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tinytensor/autograd/variable_list.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {
namespace detail {

/// An equation with a letter for each dimension. Those of an ellipsis are digits.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;

  /// Throws unless `equation` is well formed, and fits the operands.
  static Equation parse(std::string_view equation, const List<AnyOperand>& operands);
  /// The equation of a `tensordot`. Errors name `op`.
  static Equation of_pairs(std::string_view op, const AnyOperand& a, const AnyOperand& b,
                           const Shape& dims_a, const Shape& dims_b);
  /// The letters of the output, and of the inputs from `first` on.
  [[nodiscard]] std::string letters_from(std::size_t first) const;
};

/// Those of `letters` that are in `others`.
std::string letters_in(std::string_view letters, std::string_view others);
/// Those of `letters` that are not in `others`.
std::string letters_not_in(std::string_view letters, std::string_view others);

/// `sum` gives int64 for a narrow integer, where a product wraps around.
template <Operand X>
X sum_in_own_type(const X& x, const Dims& dims) {
  if constexpr (std::is_same_v<decltype(sum(x, dims)), X>) {
    return sum(x, dims);
  } else {
    return cast<ElementOf<X>>(sum(x, dims));
  }
}

/// An operand with a letter for each dimension.
template <Operand X>
struct Lettered {
  X value;
  std::string letters;

  [[nodiscard]] Shape positions(std::string_view some) const {
    Shape found;
    for (const char letter : some) found.push_back(static_cast<Index>(letters.find(letter)));
    return found;
  }

  [[nodiscard]] Shape sizes(std::string_view some) const {
    Shape found = positions(some);
    for (Index& each : found) each = value.size(each);
    return found;
  }

  [[nodiscard]] X in_order(std::string_view order) const {
    return order == letters ? value : permute(value, positions(order));
  }

  /// Keeps the diagonal of any two dimensions that have the same letter.
  void take_diagonals() {
    for (const char letter : std::string(letters)) {
      const auto first = static_cast<int>(letters.find(letter));
      const auto last = static_cast<int>(letters.rfind(letter));
      if (first == last) continue;
      Shape others;
      for (int d = 0; d < value.dim(); ++d) {
        if (d != first && d != last) others.push_back(d);
      }
      const X squares = permute(value, joined(others, {first, last}));
      value = slice(flatten(squares, -2), -1, {}, {}, squares.size(-1) + 1);
      letters.erase(letters.rfind(letter), 1);
      letters.erase(letters.find(letter), 1);
      letters += letter;
    }
  }

  void sum_over(std::string_view some) {
    if (some.empty()) return;
    value = sum_in_own_type(value, positions(some));
    letters = letters_not_in(letters, some);
  }

  /// Drops the dimensions of size 1 that broadcast against those of `other`.
  void drop_broadcast(const Lettered& other) {
    for (const char letter : letters_in(letters, other.letters)) {
      const std::string_view one(&letter, 1);
      if (sizes(one)[0] != 1 || other.sizes(one)[0] == 1) continue;
      value = squeeze(value, positions(one));
      letters = letters_not_in(letters, one);
    }
  }

  /// A matrix for each index of `batch`, or a lone matrix if that has no letters.
  [[nodiscard]] X as_matrices(const std::string& batch, const std::string& rows,
                              const std::string& columns) const {
    const Shape matrix{sizes(rows).numel(), sizes(columns).numel()};
    const Shape shape = batch.empty() ? matrix : inserted(matrix, 0, sizes(batch).numel());
    const X ordered = in_order(batch + rows + columns);
    return ordered.shape() == shape ? ordered : reshape(ordered, shape);
  }
};

/// `matmul` has no kernel for integers, so theirs is a sum of all the products.
template <Operand X>
X matrix_product(const X& left, const X& right) {
  if constexpr (FloatingOperand<X>) {
    return matmul(left, right);
  } else {
    return sum_in_own_type(unsqueeze(left, -1) * unsqueeze(right, -3), -2);
  }
}

/// The product of `a` and `b`, summed over every letter that is not `kept`.
template <Operand X>
Lettered<X> contract(Lettered<X> a, Lettered<X> b, const std::string& kept) {
  a.drop_broadcast(b);
  b.drop_broadcast(a);
  a.sum_over(letters_not_in(a.letters, b.letters + kept));
  b.sum_over(letters_not_in(b.letters, a.letters + kept));
  const std::string shared = letters_in(a.letters, b.letters);
  const std::string batch = letters_in(shared, kept);
  const std::string summed = letters_not_in(shared, kept);
  const std::string rows = letters_not_in(a.letters, shared);
  const std::string columns = letters_not_in(b.letters, shared);
  const X left = a.as_matrices(batch, rows, summed);
  const X right = b.as_matrices(batch, summed, columns);
  const X product = summed.empty() ? left * right : matrix_product(left, right);
  const Shape shape = joined(a.sizes(batch + rows), b.sizes(columns));
  return {product.shape() == shape ? product : reshape(product, shape), batch + rows + columns};
}

template <Operand X>
X evaluate(const Equation& equation, const std::vector<X>& operands) {
  Lettered<X> result;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Lettered<X> next{operands[i], equation.inputs[i]};
    next.take_diagonals();
    result = i == 0 ? next : contract(result, next, equation.letters_from(i + 1));
  }
  result.sum_over(letters_not_in(result.letters, equation.output));
  return result.in_order(equation.output);
}

template <Operand A, Operand B>
auto contract_pairs(std::string_view op, const A& a, const B& b, const Shape& dims_a,
                    const Shape& dims_b) {
  using X = std::conditional_t<IsTensor<A>, B, A>;
  const Equation equation = Equation::of_pairs(op, a, b, dims_a, dims_b);
  // PyTorch's autocast leaves these in the wider of their types on a GPU, and for a dot product.
  std::int64_t summed = 1;
  for (const std::int64_t dim : dims_a) summed *= a.dim() == 0 ? 1 : a.size(dim);
  const bool is_dot = a.numel() == summed && b.numel() == summed;
  const AutocastModeGuard mode(autocast_mode() && a.device().is_cpu() && !is_dot);
  return evaluate(equation, std::vector<X>{a, b});
}

}  // namespace detail

/// Multiplies operands and sums over letters, as in `einsum("bij,bkj->bik", {a, b})`. `...` stands
/// for any dimensions, and a letter that an operand repeats takes its diagonal. Without `->`, the
/// result has the letters that appear once, in alphabetical order. Products go from left to right.
template <NumericOperand X>
X einsum(std::string_view equation, const std::vector<X>& operands) {
  const detail::List<detail::AnyOperand> untyped(operands.begin(), operands.end());
  std::vector<X> inputs = operands;
  for (X& input : inputs) input = detail::autocast_input("einsum", input);
  return detail::evaluate(detail::Equation::parse(equation, untyped), inputs);
}

/// The same, for a list in braces.
template <NumericOperand X>
X einsum(std::string_view equation, std::initializer_list<X> operands) {
  return einsum(equation, std::vector<X>(operands));
}

/// The same, for a list that mixes Tensors and Variables.
template <Floating T = float>
Variable<T> einsum(std::string_view equation, const Variables<T>& operands) {
  return einsum(equation, operands.items);
}

/// The same, with the operands as separate arguments.
template <NumericOperand First, OperandLike<First>... Others>
auto einsum(std::string_view equation, const First& first, const Others&... others) {
  constexpr bool constant = (detail::IsTensor<First> && ... && detail::IsTensor<Others>);
  using X = std::conditional_t<constant, First, Variable<ElementOf<First>>>;
  return einsum(equation, std::vector<X>{first, others...});
}

/// Multiplies, and sums along `dims_a` of `a` and `dims_b` of `b`, which are matched in order. The
/// result has the other dimensions of `a`, and then those of `b`.
template <NumericOperand A, OperandLike<A> B>
auto tensordot(const A& a, const B& b, const Dims& dims_a, const Dims& dims_b) {
  return detail::contract_pairs("tensordot", a, b, dims_a, dims_b);
}

/// The same, along the last `dims` dimensions of `a` and the first `dims` of `b`.
template <NumericOperand A, OperandLike<A> B>
auto tensordot(const A& a, const B& b, Integer dims = 2) {
  detail::check(dims >= 0 && dims <= a.dim() && dims <= b.dim(), "tensordot: cannot sum over ",
                dims, " dimensions of ", a.shape(), " and ", b.shape());
  Dims last;
  Dims first;
  for (int d = 0; d < dims; ++d) {
    last.push_back(d - dims);
    first.push_back(d);
  }
  return tensordot(a, b, last, first);
}

/// `tensordot` along the last dimension of each. If one has no dimensions, it is `input * other`.
template <NumericOperand A, OperandLike<A> B>
auto inner(const A& input, const B& other) {
  if (input.dim() == 0 || other.dim() == 0) return input * other;
  detail::check(input.size(-1) == other.size(-1), "inner: the last sizes of ", input.shape(),
                " and ", other.shape(), " differ");
  return detail::contract_pairs("inner", input, other, {-1}, {-1});
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/einsum.ipp"
#endif
