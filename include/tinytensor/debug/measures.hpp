// What the training monitor measures on tensors and graphs. It all runs on the host.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor::detail {

/// The Euclidean norm of `a - b`, or of `a` alone. It is zero only if every element is.
template <class T>
double distance(const RawTensor& a, const RawTensor& b = {}) {
  const Tensor<T> first = typed<T>(on_host(a));
  const Tensor<T> second = typed<T>(b.defined() ? on_host(b) : b);
  const T* x = first.data();
  const T* y = second.data();
  const Index count = first.numel();
  const auto difference = [&](Index i) { return std::abs(double{x[i]} - (y ? y[i] : 0)); };
  double largest = 0;
  for (Index i = 0; i < count; ++i) {
    if (!std::isfinite(difference(i))) return difference(i);
    largest = std::max(largest, difference(i));
  }
  // Scaled, so that the squares of doubles neither overflow nor vanish.
  double sum = 0;
  for (Index i = 0; i < count && largest > 0; ++i) sum += std::pow(difference(i) / largest, 2);
  return largest * std::sqrt(sum);
}

/// 2 if the value holds a NaN, else 1 if it holds an infinity, else 0.
template <class T>
int badness(const RawTensor& value) {
  int worst = 0;
  for (const T element : typed<T>(value).to_vector()) {
    worst = std::max(worst, std::isnan(element) ? 2 : std::isinf(element) ? 1 : 0);
  }
  return worst;
}

/// Follows non-finite values back from `root` to where they arose. NaNs are followed first, and
/// finite nodes never, so that the -inf of an attention mask is not blamed.
template <class GraphNode>
const GraphNode& source_of_non_finite(const GraphNode& root) {
  for (const GraphNode* node = &root;;) {
    const GraphNode* worst_input = nullptr;
    int worst = 0;
    for (const auto& edge : node->inputs) {
      const RawTensor& value = edge.node->value;
      if (!is_floating(value.dtype)) continue;
      const int bad =
          value.dtype == DType::float32 ? badness<float>(value) : badness<double>(value);
      if (bad > worst) worst_input = edge.node.get();
      worst = std::max(worst, bad);
    }
    if (worst_input == nullptr) return *node;
    node = worst_input;
  }
}

/// Whether two shapes agree in all but their first size.
inline bool same_but_for_batch(const Shape& a, const Shape& b) {
  return a.rank() == b.rank() && part(a, 1, a.rank()) == part(b, 1, b.rank());
}

}  // namespace tinytensor::detail
