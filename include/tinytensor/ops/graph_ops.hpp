// Fills the table of autograd/graph_ops.hpp.
#pragma once

#include <atomic>

#include "tinytensor/autograd/graph_ops.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/softmax.hpp"
#include "tinytensor/ops/support/broadcast.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

// Without `Lazy`, naming this for float would compile it in every program.
template <class T, class Lazy>
constexpr GraphOps<T> make_graph_ops() {
  using X = Variable<T>;
  return {.add = [](const X& a, const X& b) -> X { return a + b; },
          .sub = [](const X& a, const X& b) -> X { return a - b; },
          .mul = [](const X& a, const X& b) -> X { return a * b; },
          .exp = [](const X& x) -> X { return exp(x); },
          .reshape = [](const X& x, const Shape& shape) -> X { return reshape(x, shape); },
          .in_shape = &in_shape<X>,
          .transposed = [](const X& x) -> X { return transpose(x, -2, -1); },
          .sum = [](const X& x, int dim) -> X { return sum(x, dim, true); },
          .sum_to = &sum_to<T>,
          .saved_log_softmax = &saved_log_softmax<T>};
}

template <class Lazy>
void install_graph_ops() {
  static constexpr AllGraphOps all{make_graph_ops<float, Lazy>(), make_graph_ops<double, Lazy>()};
  installed_graph_ops.store(&all, std::memory_order_relaxed);
}

}  // namespace tinytensor::detail
