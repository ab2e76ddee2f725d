// Defines what math.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/formulas/formula.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/support/map.hpp"
#include "tinytensor/ops/support/unary.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string ClampToNumbers::torch() const {
  return text("torch.clamp({0}, ", low.literal(true), ", ", high.literal(true), ')');
}

template <class T>
Clamp<T> ClampToNumbers::formula() const {
  return {low.as<T>(), high.as<T>()};
}

template <Numeric T>
Tensor<T> ClampToNumbers::forward(const Tensor<T>& x) const {
  check(low.given() || high.given(), "clamp: at least one of min and max must be given");
  return map("clamp", ForwardOf<Clamp<T>>{formula<T>()}, x);
}

TINYTENSOR_DEFINE void ClampToNumbers::reads(Reads& op) { op.input(0); }

template <Floating T>
void ClampToNumbers::backward(Backward<T>& op) const {
  give_through_formula(formula<T>(), op);
}

TINYTENSOR_COMPILE_OP(ClampToNumbers);

}  // namespace tinytensor::detail
