// Defines what sort.hpp declares.
#pragma once

#include <limits>
#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/sort.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string Argsort::torch() const {
  return text("torch.argsort({0}, dim=", dim, keyword("descending", descending, false),
              ", stable=True)");
}

template <Numeric T>
Tensor<Index> Argsort::forward(const Tensor<T>& x) const {
  const auto extent = kernel::Extent::around(x.shape(), wrap_dim("sort", dim, x.shape()));
  Tensor<Index> out = empty<Index>(x.shape(), x.device());
  launch(x.device(),
         kernel::SortedPositions<T>{out.mutable_data(), row_major(x).data(), extent, descending});
  return out;
}

TINYTENSOR_DEFINE_COLD std::string Median::torch() { return "torch.median({0})"; }

template <Numeric T>
Tensor<T> Median::forward(const Tensor<T>& x) {
  if (Floating<T> && x.numel() == 0) {
    return full<T>({}, std::numeric_limits<T>::quiet_NaN(), x.device());
  }
  return median(flatten(x), 0).values;
}

TINYTENSOR_DEFINE void Median::reads(Reads& op) {
  op.input(0);
  op.output();
}

template <Floating T>
void Median::backward(Backward<T>& op) {
  const Tensor<T> x = op.input(0).value();
  // If there is a NaN, it is the median.
  const Tensor<bool> tied = ne(x, x) | eq(x, op.output().value());
  op.give(0, where(tied, op.grad / sum(cast<T>(tied)), 0));
}

TINYTENSOR_DEFINE_COLD std::string RunningBestIndices::torch() const {
  return text("torch.", to_string(type), "({0}, dim=", dim, ").indices");
}

template <Numeric T>
Tensor<Index> RunningBestIndices::forward(const Tensor<T>& x) const {
  const auto extent = kernel::Extent::around(x.shape(), wrap_dim(to_string(type), dim, x.shape()));
  Tensor<Index> out = empty<Index>(x.shape(), x.device());
  launch(x.device(), kernel::RunningBest<T>{out.mutable_data(), row_major(x).data(), extent,
                                            type == OpType::cummax});
  return out;
}

TINYTENSOR_COMPILE_OP(Argsort);
TINYTENSOR_COMPILE_OP(Median);
TINYTENSOR_COMPILE_OP(RunningBestIndices);

}  // namespace tinytensor::detail
