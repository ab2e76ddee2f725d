// Random draws whose distribution or shape comes from tensors. The results are constants: no
// gradient reaches the parameters.
#pragma once

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/predicates.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {

/// Whole numbers from `low` to `high - 1`, with the shape, element type and device of `other`.
template <Operand X>
Tensor<ElementOf<X>> randint_like(const X& other, Integer low, Integer high,
                                  Generator& generator = default_generator()) {
  return cast<ElementOf<X>>(randint(low, high, other.shape(), generator)).to(other.device());
}

/// The same from 0.
template <Operand X>
Tensor<ElementOf<X>> randint_like(const X& other, Integer high,
                                  Generator& generator = default_generator()) {
  return randint_like(other, 0, high, generator);
}

/// Each element is 1 with its own probability, and otherwise 0.
template <FloatingOperand X>
Tensor<ElementOf<X>> bernoulli(const X& probabilities, Generator& generator = default_generator()) {
  const auto p = detail::in_float(detail::value_of(probabilities));
  detail::check(detail::holds_everywhere((p >= 0) & (p <= 1)),
                "bernoulli: the probabilities must be between 0 and 1");
  return cast<ElementOf<X>>(rand_like(p, generator) < p);
}

/// A normal draw for each mean and standard deviation, with broadcasting. One may be a number.
template <class Mean, class Deviation>
requires FloatingPair<Mean, Deviation>
auto normal(const Mean& mean, const Deviation& deviation,
            Generator& generator = default_generator()) {
  using T = CommonElement<Mean, Deviation>;
  const auto as_tensor = []<class X>(const X& x, [[maybe_unused]] const auto& other) {
    if constexpr (Scalar<X>) {
      return full<T>({}, x, other.device());
    } else {
      return detail::value_of(x);
    }
  };
  const Tensor<T> centre = as_tensor(mean, deviation);
  const Tensor<T> spread = as_tensor(deviation, mean);
  detail::check(detail::holds_everywhere(spread >= 0), "normal: std cannot be negative");
  const Shape shape = detail::broadcast_shapes("normal", centre.shape(), spread.shape());
  return centre + spread * randn<T>(shape, generator).to(centre.device());
}

/// Normal draws of one mean and standard deviation.
template <Floating T = float>
Tensor<T> normal(double mean, double deviation, const Shape& shape,
                 Generator& generator = default_generator()) {
  detail::check(deviation >= 0, "normal: std cannot be negative");
  return mean + deviation * randn<T>(shape, generator);
}

}  // namespace tinytensor
