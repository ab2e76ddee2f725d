// Lets an op that is composed of others round once, as PyTorch's single kernel does.
#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/ops/cast.hpp"

// The first statement of such an op: `TINYTENSOR_AS_ONE_OP(glu, input, dim);`, with all its
// arguments. If they are 16-bit, or autocast has a say, the op calls itself on float with autocast
// off, and rounds what that gives. Its result must be a Variable if any argument is one.
#define TINYTENSOR_AS_ONE_OP(name, ...)                                             \
  if constexpr (decltype(detail::one_op_types(__VA_ARGS__))::may_round) {           \
    if (detail::is_rounded(__VA_ARGS__)) {                                          \
      return detail::as_one_op(                                                     \
          #name, [](const auto&... wide) { return (name)(wide...); }, __VA_ARGS__); \
    }                                                                               \
  }                                                                                 \
  static_assert(true)

namespace tinytensor::detail {

/// The element type of the first operand among `Xs`.
template <class X, class... Xs>
struct FirstElement : FirstElement<Xs...> {};

template <Operand X, class... Xs>
struct FirstElement<X, Xs...> {
  using Type = ElementOf<X>;
};

template <class... Xs>
struct OneOpTypes {
  using T = typename FirstElement<Xs...>::Type;
  using Result = std::conditional_t<(IsVariable<Xs> || ...), Variable<T>, Tensor<T>>;
  static constexpr bool may_round = NarrowFloat<T> || std::same_as<T, float>;
};

template <class... Xs>
OneOpTypes<Xs...> one_op_types(const Xs&... arguments);

template <class... Xs>
bool is_rounded(const Xs&... arguments) {
  return NarrowFloat<typename OneOpTypes<Xs...>::T> || autocast_mode() ||
         (is_stored_narrow(arguments) || ...);
}

/// An argument as the op's steps take it.
template <class X>
decltype(auto) step_argument(const X& x, [[maybe_unused]] bool rounded) {
  if constexpr (OperandOf<X, float>) {
    return stored_as(rounded ? stored_as(x, DType::bfloat16) : x, DType::float32);
  } else if constexpr (NarrowFloatOperand<X>) {
    return in_float(x);
  } else {
    return x;
  }
}

template <class Function, class... Xs>
TINYTENSOR_COLD typename OneOpTypes<Xs...>::Result as_one_op([[maybe_unused]] std::string_view op,
                                                             const Function& function,
                                                             const Xs&... arguments) {
  using T = typename OneOpTypes<Xs...>::T;
  if constexpr (NarrowFloat<T>) {
    const AutocastModeGuard off(false);
    return cast<T>(function(step_argument(arguments, false)...));
  } else {
    List<AnyOperand> operands;
    const auto list = [&]<class X>([[maybe_unused]] const X& x) {
      if constexpr (OperandOf<X, float>) operands.push_back(x);
    };
    (list(arguments), ...);
    const CastPlan plan = autocaster()->plan(op, operands);
    const AutocastModeGuard off(false);
    return stored_as(function(step_argument(arguments, plan.rounds_operands)...), plan.result);
  }
}

/// For an op whose steps all give the right type once its input has it.
template <Operand X>
X autocast_input([[maybe_unused]] std::string_view op, const X& input) {
  if constexpr (OperandOf<X, float>) {
    const AnyOperand operands[] = {input};
    if (autocast_mode()) return stored_as(input, autocaster()->plan(op, operands).result);
  }
  return input;
}

}  // namespace tinytensor::detail
