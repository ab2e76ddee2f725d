// Makes ops out of element-wise formulas.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <utility>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/formula.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

template <class Formula>
struct Unary {
  static constexpr OpType type = Formula::type;
  Formula formula;

  [[nodiscard]] std::string torch() const { return spelling_of(formula); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return map(to_string(type), ForwardOf<Formula>{formula}, x);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    if constexpr (LinearFormula<Formula>) {
      op.give(0, unary(formula, op.grad));
    } else {
      const Variable<T> saved = FromResult<Formula, Variable<T>> ? op.output() : op.input(0);
      if (!grad_mode()) {
        const RawTensor* const spare = op.spare_grad();
        return op.give_fused(0, gradient(saved.value(), op.grad.value(), spare));
      }
      if constexpr (PiecewiseLinearFormula<Formula>) {
        op.give(0, op.grad * Variable<T>(gradient(saved.value(), ones<T>({}, op.device(0)))));
      } else {
        op.give(0, BackwardOf<Formula>{formula}(saved, op.grad));
      }
    }
  }

  template <class T>
  TINYTENSOR_NOINLINE Tensor<T> gradient(const Tensor<T>& saved, const Tensor<T>& grad,
                                         const RawTensor* spare = nullptr) const {
    return map_over(spare, to_string(type), BackwardOf<Formula>{formula}, saved, grad);
  }
};

template <class Formula, Operand X>
X unary(const Formula& formula, const X& x) {
  return detail::apply(Unary<Formula>{formula}, x);
}

/// An operand that may be a plain number, which then stands in the script as a literal.
template <class T>
struct MaybeNumber {
  std::optional<T> number;

  template <class X>
  static MaybeNumber from([[maybe_unused]] const X& x) {
    if constexpr (Scalar<X>) {
      return {as_element<T>("a number as an operand", x)};
    } else {
      return {};
    }
  }

  /// What to pass to `apply`: a number is an absent operand.
  template <class X>
  static decltype(auto) operand([[maybe_unused]] const X& x) {
    if constexpr (Scalar<X>) {
      return Tensor<T>();
    } else {
      return x;
    }
  }

  [[nodiscard]] TINYTENSOR_NOINLINE Tensor<T> value(std::string_view op, const Tensor<T>& x,
                                                    Device device) const {
    check(number || x.defined(), op, ": an input is undefined");
    return number ? full<T>({}, *number, device) : x;
  }

  [[nodiscard]] TINYTENSOR_NOINLINE Variable<T> input(const Backward<T>& op,
                                                      std::size_t index) const {
    return number ? Variable<T>(full<T>({}, *number, op.grad.device())) : op.input(index);
  }

  [[nodiscard]] TINYTENSOR_COLD std::string spell(std::string expression, std::size_t index,
                                                  bool exact) const {
    if (!number) return expression;
    return substitute(std::move(expression), index,
                      exact ? exact_literal(*number) : literal(*number));
  }
};

/// What a binary formula's `left(grad, at)` and `right(grad, at)` may read.
template <class T>
struct Sides {
  const Backward<T>& op;
  const MaybeNumber<T>& first;
  const MaybeNumber<T>& second;

  [[nodiscard]] Variable<T> a() const { return first.input(op, 0); }
  [[nodiscard]] Variable<T> b() const { return second.input(op, 1); }
  [[nodiscard]] Variable<T> result() const { return op.output(); }
};

template <class Formula, class T>
struct Binary {
  static constexpr OpType type = Formula::type;
  static constexpr std::size_t required = 0;
  static constexpr bool compares = std::derived_from<Formula, Comparison>;
  MaybeNumber<T> first;
  MaybeNumber<T> second;

  [[nodiscard]] std::string torch() const {
    return second.spell(first.spell(spelling_of(Formula{}), 0, compares), 1, compares);
  }

  [[nodiscard]] auto forward(const Tensor<T>& a, const Tensor<T>& b) const {
    constexpr std::string_view name = to_string(type);
    return map<std::conditional_t<compares, bool, T>>(name, ForwardOf<Formula>{},
                                                      first.value(name, a, b.device()),
                                                      second.value(name, b, a.device()));
  }

  void backward(Backward<T>& op) const {
    const Sides<T> at{op, first, second};
    if (op.needs(0)) op.give(0, sum_to(Formula::left(op.grad, at), op.shape(0)));
    if (op.needs(1)) op.give(1, sum_to(Formula::right(op.grad, at), op.shape(1)));
  }
};

template <class Formula, class A, class B>
auto binary(const A& a, const B& b) {
  using Side = MaybeNumber<CommonElement<A, B>>;
  return detail::apply(Binary<Formula, CommonElement<A, B>>{Side::from(a), Side::from(b)},
                       Side::operand(a), Side::operand(b));
}

template <class T>
NodePtr add_gradients(NodePtr a, NodePtr b) {
  if (grad_mode())
    return node_of(binary<Add>(variable<T>(std::move(a)), variable<T>(std::move(b))));
  const RawTensor* const room = spare(a) != nullptr ? &a->value : spare(b);
  return make_leaf(
      raw(map_over(room, "add", ForwardOf<Add>{}, typed<T>(a->value), typed<T>(b->value))));
}

}  // namespace tinytensor::detail
