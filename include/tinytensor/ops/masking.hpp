// Ops that choose each element by a condition: masked_fill, tril, triu, prelu and clamp by tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {
namespace detail {

template <class T>
struct MaskedFill {
  static constexpr OpType type = OpType::masked_fill;
  static constexpr std::size_t required = 2;
  MaybeNumber<T> filler;

  [[nodiscard]] std::string torch() const {
    return filler.spell("{0}.masked_fill({1}, {2})", 2, true);
  }

  [[nodiscard]] Tensor<T> forward(const Tensor<T>& x, const Tensor<bool>& mask,
                                  const Tensor<T>& given) const {
    const Tensor<T> value = filler.value("masked_fill", given, x.device());
    check(value.dim() == 0, "masked_fill: value ", raw(value).shape, " must have no dimensions");
    return map("masked_fill", Choose{}, value, x, mask);
  }

  void backward(Backward<T>& op) const {
    if (op.needs(0)) op.give(0, sum_to(where(op.mask(1), 0, op.grad), op.shape(0)));
    if (op.needs(2)) op.give(2, sum_to(where(op.mask(1), op.grad, 0), {}));
  }
};

/// tril and triu.
struct Triangle {
  OpType type;
  Index diagonal;

  [[nodiscard]] std::string torch() const {
    return text("torch.", to_string(type), "({0}", keyword("diagonal", diagonal, 0), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    check(x.dim() >= 2, to_string(type), ": input ", raw(x).shape, " needs two dimensions");
    const Index rows = x.size(-2);
    const Index columns = x.size(-1);
    // The mask is constant along each diagonal, so one line of it serves, read at a slant.
    Tensor<bool> line = zeros<bool>({rows + columns}, x.device());
    const Index edge = rows + std::clamp(diagonal, -rows, columns);
    const Index first = type == OpType::tril ? 0 : edge;
    const Index end = type == OpType::tril ? std::min(edge + 1, rows + columns) : rows + columns;
    fill(view(line, {end - first}, {1}, first), true);
    const Tensor<bool> kept = row_major(view(line, {rows, columns}, {-1, 1}, rows));
    return where(kept, x, T{0});
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, detail::apply(*this, op.grad));
  }
};

struct Prelu {
  static constexpr OpType type = OpType::prelu;
  static constexpr std::string_view torch = "F.prelu({0}, {1})";

  /// The shape under which the weight broadcasts against the input.
  static Shape per_channel(const Shape& input, const Shape& weight) {
    const Index channels = input.rank() < 2 ? 1 : input[1];
    check(weight.rank() <= 1 && (weight.numel() == 1 || weight.numel() == channels),
          "prelu: weight ", weight, " must be one number, or one for each channel of input ",
          input);
    return weight.numel() == 1 ? Shape{} : replaced(filled(input.rank() - 1, 1), 0, channels);
  }

  template <class T>
  static Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight) {
    return where(x > 0, x, x * reshaped(weight, per_channel(x.shape(), weight.shape())));
  }

  template <class T>
  static void backward(Backward<T>& op) {
    const Shape shape = per_channel(op.shape(0), op.shape(1));
    const Variable<bool> positive = op.input(0) > 0;
    if (op.needs(0)) op.give(0, where(positive, op.grad, op.grad * in_shape(op.input(1), shape)));
    if (op.needs(1)) {
      op.give(1, in_shape(sum_to(where(positive, 0, op.input(0) * op.grad), shape), op.shape(1)));
    }
  }
};

// An input on a bound takes the whole gradient, and where the bounds cross the upper one wins.
struct ClampBetween {
  static constexpr OpType type = OpType::clamp;
  static constexpr std::string_view torch = "torch.clamp({0}, {1}, {2})";
  static constexpr std::size_t required = 1;

  template <class T>
  static Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& low, const Tensor<T>& high) {
    check(low.defined() || high.defined(), "clamp: at least one of min and max must be given");
    const Tensor<T> raised = low.defined() ? maximum(x, low) : x;
    return high.defined() ? minimum(raised, high) : raised;
  }

  template <class T>
  static void backward(Backward<T>& op) {
    const Tensor<T> x = op.input(0).value();
    const Tensor<T> low = value_of(op.input(1));
    const Tensor<T> high = value_of(op.input(2));
    const auto give = [&](std::size_t operand, const Tensor<bool>& chosen) {
      op.give(operand, sum_to(where(chosen, op.grad, 0), op.shape(operand)));
    };
    const bool both = op.has(1) && op.has(2);
    if (op.needs(0)) give(0, both ? (x >= low) & (x <= high) : op.has(1) ? x >= low : x <= high);
    if (op.needs(1)) give(1, both ? (x < low) & (low < high) : x < low);
    if (op.needs(2)) give(2, both ? (x > high) | (high < low) : x > high);
  }
};

}  // namespace detail

/// `input` with `value` where the mask holds, with broadcasting. `value` is a number or has rank 0.
template <Operand X, OperandOf<bool> Mask, class Value>
requires detail::Combinable<X, Value>
auto masked_fill(const X& input, const Mask& mask, const Value& value) {
  using Filler = detail::MaybeNumber<detail::ElementOf<X>>;
  return detail::apply(detail::MaskedFill<detail::ElementOf<X>>{Filler::from(value)}, input, mask,
                       Filler::operand(value));
}

/// Zeroes each matrix above a diagonal: the main one, or one that many columns to its right.
template <Operand X>
X tril(const X& input, Integer diagonal = 0) {
  return detail::apply(detail::Triangle{OpType::tril, diagonal}, input);
}

/// Zeroes each matrix below a diagonal.
template <Operand X>
X triu(const X& input, Integer diagonal = 0) {
  return detail::apply(detail::Triangle{OpType::triu, diagonal}, input);
}

/// `leaky_relu` with a learnt slope: one, or one for each channel of [N, C, ...].
template <FloatingOperand X, OperandLike<X> Weight>
auto prelu(const X& input, const Weight& weight) {
  return detail::apply(detail::Prelu{}, input, weight);
}

/// Holds each element between those of two tensors, with broadcasting; `{}` leaves a side open.
template <NumericOperand X, OperandLike<X> Min = Tensor<detail::ElementOf<X>>,
          OperandLike<X> Max = Tensor<detail::ElementOf<X>>>
auto clamp(const X& input, const Min& min, const Max& max = {}) {
  return detail::apply(detail::ClampBetween{}, input, min, max);
}

}  // namespace tinytensor
