// Defines what arithmetic_options.hpp declares.
#pragma once

#include <cstddef>
#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/formulas/functions.hpp"
#include "tinytensor/ops/arithmetic_options.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/map.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string RoundedDiv::torch() const {
  const std::string call =
      text("torch.div({0}, {1}, rounding_mode=\"", down ? "floor" : "trunc", "\")");
  return second.spell(first.spell(call, 0, true), 1, true);
}

template <Numeric T>
Tensor<T> RoundedDiv::forward(const Tensor<T>& a, const Tensor<T>& b) const {
  const Tensor<T> dividend = first.value("div", a, b.device());
  const Tensor<T> divisor = second.value("div", b, a.device());
  if constexpr (Floating<T>) {
    return map("div", RoundedQuotient{down}, dividend, divisor);
  } else {
    check(item_to_check(sum(divisor == 0)) == 0, "div: integers cannot be divided by zero");
    return map("div", WholeQuotient{down}, dividend, divisor);
  }
}

template <Floating T>
void RoundedDiv::backward(Backward<T>& op) {
  for (const std::size_t side : {0U, 1U}) {
    if (op.needs(side)) op.give(side, Variable<T>(zeros<T>(op.shape(side), op.device(side))));
  }
}

TINYTENSOR_COMPILE_OP(RoundedDiv);

}  // namespace tinytensor::detail
