// Reductions that are built from others: variance, deviation and log-sum-exp.
#pragma once

#include <algorithm>
#include <limits>
#include <string>
#include <string_view>

#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/squares.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// The options of `var` and `std`.
struct VarOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
  /// The sum of squares is divided by the number of elements less this.
  double correction = 1;
  /// Keeps each reduced dimension, with size 1.
  bool keepdim = false;
};

namespace detail {

/// var, and std, which is its root. The mean is found first, so nothing cancels.
struct Variance {
  OpType type;
  Reduction over;
  double correction;

  [[nodiscard]] std::string torch() const {
    return over.spell(to_string(type), keyword("correction", correction, 1));
  }

  [[nodiscard]] double degrees_of_freedom(const Shape& shape) const {
    return std::max(static_cast<double>(over.count(to_string(type), shape)) - correction, 0.0);
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    const double freedom = degrees_of_freedom(x.shape());
    const Squares kind = type == OpType::var ? Squares::summed : Squares::rooted;
    const auto measure = [&](const Tensor<T>& distance) {
      const Tensor<T> variance = sum(distance * distance, over.dims, true) / freedom;
      return kind == Squares::summed ? variance : sqrt(variance);
    };
    const Tensor<T> distance = x - mean(x, over.dims, true);
    const Tensor<T> spread =
        freedom > 0 ? measure_squares(distance, kind, measure) : measure(distance);
    return reshaped(spread, over.result_shape(to_string(type), x.shape(), over.keepdim));
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Variable<T> x = op.input(0);
    // Where the deviation is zero, so is its gradient, as in PyTorch.
    const Variable<T> twice =
        type == OpType::var ? 2 * op.grad : where(op.output() == 0, 0, op.grad / op.output());
    const Variable<T> slope = over.kept(twice, x.shape()) / degrees_of_freedom(x.shape());
    op.give(0, (x - mean(x, over.dims, true)) * slope);
  }
};

struct LogSumExp {
  static constexpr OpType type = OpType::logsumexp;
  Reduction over;
  int rank = 0;

  // PyTorch wants the dimensions listed.
  [[nodiscard]] std::string torch() const {
    Reduction listed = over;
    for (int d = 0; d < std::max(rank, 1) && over.dims.empty(); ++d) listed.dims.push_back(d);
    return listed.spell("logsumexp");
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) {
    rank = x.dim();
    const Tensor<T> largest = over.run<kernel::Largest>("logsumexp", x);
    const Tensor<T> shift = where(abs(largest) == std::numeric_limits<T>::infinity(), 0, largest);
    return log(sum(exp(x - over.kept(shift, x.shape())), over.dims, over.keepdim)) + shift;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Shape& shape = op.shape(0);
    op.give(0, exp(op.input(0) - over.kept(op.output(), shape)) * over.kept(op.grad, shape));
  }
};

}  // namespace detail

/// The variance over `dims`, or with `{}` over everything. It is unbiased by default.
template <FloatingOperand X>
X var(const X& input, const Dims& dims = {}, const VarOptions& options = {}) {
  return detail::apply(detail::Variance{OpType::var, {dims, options.keepdim}, options.correction},
                       input);
}

/// The square root of `var`.
template <FloatingOperand X>
X std(const X& input, const Dims& dims = {}, const VarOptions& options = {}) {
  return detail::apply(detail::Variance{OpType::std, {dims, options.keepdim}, options.correction},
                       input);
}

/// `log(sum(exp(input)))` over `dims`, computed without overflow.
template <FloatingOperand X>
X logsumexp(const X& input, const Dims& dims, Flag keepdim = false) {
  return detail::apply(detail::LogSumExp{{dims, keepdim}}, input);
}

}  // namespace tinytensor
