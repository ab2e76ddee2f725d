// The ops that some backward rules call only when their result is to be differentiated.
//
// `linear`, `relu`, `cross_entropy` and the sum of two gradients launch kernels for a first
// derivative. Under `create_graph` they need other ops. Only `grad` can ask for that, so it
// supplies those ops, and a header-only program that never calls it does not compile them.
#pragma once

#include <atomic>
#include <concepts>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/core/macros.hpp"
#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

/// Each is the function of its name.
template <class T>
struct GraphOps {
  using X = Variable<T>;

  X (*add)(const X& a, const X& b);
  X (*sub)(const X& a, const X& b);
  X (*mul)(const X& a, const X& b);
  X (*exp)(const X& x);
  X (*reshape)(const X& x, const Shape& shape);
  X (*in_shape)(const X& x, const Shape& shape);
  /// Swaps the last two dimensions.
  X (*transposed)(const X& x);
  /// Keeps the dimension.
  X (*sum)(const X& x, int dim);
  X (*sum_to)(const X& x, const Shape& shape);
  X (*saved_log_softmax)(const Node& op, int dim, const RawTensor& saved);
};

/// A graph can mix element types.
struct AllGraphOps {
  GraphOps<float> for_float;
  GraphOps<double> for_double;
};

TINYTENSOR_EXPORT inline constinit std::atomic<const AllGraphOps*> installed_graph_ops{nullptr};

/// Defined in ops/graph_ops.hpp, which autograd cannot include.
template <class Lazy>
void install_graph_ops();

/// Only for a backward pass in which `grad_mode()` is on.
template <class T>
const GraphOps<T>& graph_ops() {
  const AllGraphOps& all = *installed_graph_ops.load(std::memory_order_relaxed);
  if constexpr (std::same_as<T, float>) {
    return all.for_float;
  } else {
    return all.for_double;
  }
}

}  // namespace tinytensor::detail
