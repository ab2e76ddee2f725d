// Defines what extremes.hpp declares.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/extremes.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/reduce.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_not_empty(std::string_view op, const Reduction& over,
                                       const AnyOperand& x) {
  check(x.defined(), op, ": input 0 is undefined");
  check(over.count(op, x.shape()) > 0, op, ": shape ", x.shape(), " has no element to choose");
}

template <class Order>
std::string Extreme<Order>::torch() const {
  return over.spell(to_string(type));
}

template <class Order>
template <Numeric T>
Tensor<T> Extreme<Order>::forward(const Tensor<T>& x) const {
  check_not_empty(to_string(type), over, x);
  return reduce<Order>(over, to_string(type), x);
}

template <class Order>
void Extreme<Order>::reads(Reads& op) {
  op.input(0);
  op.output();
}

template <class Order>
template <Floating T>
void Extreme<Order>::backward(Backward<T>& op) const {
  const Tensor<T> x = op.input(0).value();
  const Tensor<T> best = over.kept(op.output().value(), x.shape());
  const Variable<T> grad = over.kept(op.grad, x.shape());
  if (type == OpType::amax || type == OpType::amin) {
    const Tensor<T> ties = cast<T>(x == best);
    return op.give(0, grad / sum(ties, over.dims, true) * ties);
  }
  // Over a whole tensor, PyTorch counts the NaNs as ties.
  const Tensor<bool> tied = where(ne(x, x), true, x == best);
  op.give(0, where(tied, grad / sum(cast<T>(tied)), 0));
}

template <class Order>
std::string BestIndex<Order>::torch() const {
  return text("torch.", to_string(type), "({0}", dim ? text(", dim=", *dim) : "",
              keyword("keepdim", keepdim, false), ')');
}

template <class Order>
template <Numeric T>
Tensor<Index> BestIndex<Order>::forward(const Tensor<T>& x) const {
  constexpr std::string_view name = to_string(type);
  const Shape shape = x.shape();
  const Reduction over{dim ? Shape{*dim} : Shape{}, keepdim};
  check_not_empty(name, over, x);
  const auto extent = dim ? kernel::Extent::around(shape, wrap_dim(name, *dim, shape))
                          : kernel::Extent{1, x.numel(), 1};
  Tensor<Index> out = empty<Index>(over.result_shape(name, shape, keepdim), x.device());
  launch(x.device(), kernel::FindBest<T, Order>{out.mutable_data(), row_major(x).data(), extent});
  return out;
}

template <class Order>
std::string BestAlong<Order>::torch() const {
  return over().spell(to_string(type)) + ".values";
}

template <class Order>
template <Numeric T>
Tensor<T> BestAlong<Order>::forward(const Tensor<T>& x) {
  Tensor<T> values = Extreme<Order>{type, over()}.forward(x);
  // The caller may write to the indices that it holds.
  winners = found.defined() ? clone(std::exchange(found, {}))
                            : raw(BestIndex<Order>{dim, keepdim}.forward(x));
  return values;
}

template <class Order>
void BestAlong<Order>::reads(Reads& op) {
  op.saved(winners);
}

template <class Order>
template <Floating T>
void BestAlong<Order>::backward(Backward<T>& op) const {
  const Shape& shape = op.shape(0);
  const Tensor<T> nothing =
      fill(empty_strided<T>(shape, dense_strides_like(shape, op.strides(0)), op.device(0)), 0);
  op.give(0, scatter_add(nothing, dim, over().kept(typed<Index>(winners), shape),
                         over().kept(op.grad, shape)));
}

TINYTENSOR_COMPILE_OP(Extreme<kernel::Largest>);
TINYTENSOR_COMPILE_OP(Extreme<kernel::Smallest>);
TINYTENSOR_COMPILE_OP(BestIndex<kernel::Largest>);
TINYTENSOR_COMPILE_OP(BestIndex<kernel::Smallest>);
TINYTENSOR_COMPILE_OP(BestAlong<kernel::Largest>);
TINYTENSOR_COMPILE_OP(BestAlong<kernel::Smallest>);

}  // namespace tinytensor::detail
