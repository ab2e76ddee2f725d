// Defines what scatter.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/scatter.hpp"
#include "tinytensor/ops/support/indexing.hpp"
#include "tinytensor/ops/where.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

/// Combines `source` into `table`, which nothing else holds, and returns the table.
template <class Combine, class T>
Tensor<T> scatter_into(std::string_view op, Tensor<T> table, Index dim, const Tensor<Index>& index,
                       const Tensor<T>& source) {
  const int d = wrap_dim(op, dim, table.shape());
  check(index.shape() == source.shape(), op, ": index ", raw(index).shape, " and source ",
        raw(source).shape, " differ in shape");
  if (index.numel() == 0) return table;
  const auto walk =
      index_walk(op, raw(at_least_1d(source)), raw(at_least_1d(index)), raw(at_least_1d(table)), d);
  launch(table.device(), kernel::Scatter<T, Combine>{walk, source.data(), table.mutable_data()});
  return table;
}

TINYTENSOR_DEFINE_COLD std::string Scatter::torch() const {
  return text("torch.scatter({0}, ", dim, ", {1}, {2})");
}

template <Element T>
Tensor<T> Scatter::forward(const Tensor<T>& x, const Tensor<Index>& index,
                           const Tensor<T>& source) const {
  return scatter_into<kernel::Latest>("scatter", x.clone(), dim, index, source);
}

TINYTENSOR_DEFINE void Scatter::reads(Reads& op) { op.input(1); }

template <Floating T>
void Scatter::backward(Backward<T>& op) const {
  if (op.needs(0)) op.give(0, scatter(op.grad, dim, op.indices(1), 0));
  if (op.needs(2)) op.give(2, gather(op.grad, dim, op.indices(1)));
}

TINYTENSOR_DEFINE_COLD std::string ScatterReduce::torch() const {
  return text("torch.scatter_reduce({0}, ", dim, ", {1}, {2}, \"", reduce, '"',
              keyword("include_self", include_self, true), ')');
}

template <Numeric T>
Tensor<T> ScatterReduce::forward(const Tensor<T>& x, const Tensor<Index>& index,
                                 const Tensor<T>& source) const {
  constexpr std::string_view name = to_string(type);
  const auto with = [&]<class Combine>(Combine /*combine*/) {
    const Tensor<T> table = x.clone();
    if (!include_self) {
      const Tensor<T> identity = full<T>({}, Combine::template identity<T>, x.device());
      scatter_into<kernel::Latest>(name, table, dim, index, expand(identity, index.shape()));
    }
    return scatter_into<Combine>(name, table, dim, index, source);
  };
  if (reduce == "amax") return with(kernel::Largest{});
  if (reduce == "amin") return with(kernel::Smallest{});
  check(reduce == "prod", "scatter_reduce: reduce is \"", reduce,
        R"(", but must be "sum", "prod", "mean", "amax" or "amin")");
  return with(kernel::Times{});
}

TINYTENSOR_DEFINE void ScatterReduce::reads(Reads& op) {
  op.all_inputs();
  op.output();
}

template <class T>
void ScatterReduce::give_to_input(Backward<T>& op, const Variable<T>& gradient) const {
  op.give(0, include_self ? gradient : scatter(gradient, dim, op.indices(1), 0));
}

// As in PyTorch, an element of the input that equals the result counts as a tie even without
// `include_self`.
template <class T>
void ScatterReduce::share_among_ties(Backward<T>& op) const {
  const Tensor<Index> index = op.indices(1).value();
  const Tensor<T> result = op.output().value();
  const Tensor<T> input_won = cast<T>(eq(op.input(0).value(), result));
  const Tensor<T> source_won = cast<T>(eq(op.input(2).value(), gather(result, dim, index)));
  const Variable<T> share = op.grad / scatter_add(input_won, dim, index, source_won);
  if (op.needs(0)) give_to_input(op, share * input_won);
  if (op.needs(2)) op.give(2, gather(share, dim, index) * source_won);
}

// A factor's gradient is the product divided by it. For a zero, the product is formed again with a
// one in its place.
template <class T>
void ScatterReduce::give_other_factors(Backward<T>& op) const {
  const Variable<T> x = op.input(0);
  const Variable<T> source = op.input(2);
  const Variable<T> result = op.output();
  const Tensor<Index> index = op.indices(1).value();
  if (op.needs(0)) {
    const Variable<T> nonzero = where(eq(x.value(), 0), 1, x);
    give_to_input(op, op.grad * detail::apply(*this, nonzero, index, source) / nonzero);
  }
  if (!op.needs(2)) return;
  const Tensor<bool> is_zero = eq(source.value(), 0);
  const Tensor<T> zero_count = scatter_add(zeros_like(x), dim, index, cast<T>(is_zero));
  check(!grad_mode() || sum(gt(zero_count, 1)).item() == 0,
        "scatter_reduce: a second derivative is not supported where two zeros meet in a product");
  const Tensor<bool> lone_zero = is_zero & eq(gather(zero_count, dim, index), 1);
  const Variable<T> others = detail::apply(*this, x, index, where(lone_zero, 1, source));
  op.give(2, where(lone_zero, gather(op.grad * others, dim, index),
                   gather(op.grad * result, dim, index) / where(is_zero, 1, source)));
}

template <Floating T>
void ScatterReduce::backward(Backward<T>& op) const {
  reduce == "prod" ? give_other_factors(op) : share_among_ties(op);
}

TINYTENSOR_COMPILE_OP(Scatter);
TINYTENSOR_COMPILE_OP(ScatterReduce);

}  // namespace tinytensor::detail
