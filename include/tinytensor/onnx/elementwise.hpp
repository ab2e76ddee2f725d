// The operators that work element by element: activations, arithmetic, logic and casts.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "tinytensor/onnx/call.hpp"
#include "tinytensor/onnx/narrowing.hpp"

namespace tinytensor::detail::onnx {

/// The second operand. Opset 6 lines it up with the first at "axis", not at the end.
template <class T, class X>
X aligned(const Call<T>& call, const X& second) {
  if (!call.flag("broadcast") || !call.given("axis")) return second;
  const int rest = call.shape(0).rank() - call.axis(0) - second.dim();
  return shaped(second, joined(second.shape(), filled(rest, 1)));
}

template <class T, class Combine>
AnyVariable arithmetic(const Call<T>& call, Combine combine) {
  return call.same_type([&](auto get) {
    auto result = get(0);
    for (std::size_t i = 1; i < call.count(); ++i) result = combine(result, aligned(call, get(i)));
    return result;
  });
}

/// `compare` takes two plain tensors.
template <class T, class Compare>
AnyVariable comparison(const Call<T>& call, Compare compare) {
  return call.dispatch(
      [&](auto get) { return compare(value_of(get(0)), value_of(aligned(call, get(1)))); });
}

/// `combine` applied to each pair of integers, with broadcasting.
inline Tensor<Index> each_pair(const Tensor<Index>& a, const Tensor<Index>& b,
                               Index (*combine)(Index, Index)) {
  const Shape shape = broadcast_shapes("its inputs", a.shape(), b.shape());
  const Tensor<Index> seconds = expand(b, shape).contiguous();
  const Index* second = seconds.data();
  return each(expand(a, shape), [&](Index first) { return combine(first, *second++); });
}

inline Index whole_power(Index base, Index exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1U) {
    if ((bits & 1U) != 0) result *= square;
    square *= square;
  }
  return static_cast<Index>(result);
}

inline Index truncated_remainder(Index a, Index b) {
  check(b != 0, "integers cannot be divided by zero");
  return b == -1 ? 0 : a % b;
}

inline Index floored_remainder(Index a, Index b) {
  const Index remainder = truncated_remainder(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <class T>
Variable<T> as_real(const Call<T>& call, std::size_t input) {
  return call.dispatch([&](auto get) { return cast<T>(get(input)); }, input).template as<T>();
}

template <class T>
AnyVariable power(Call<T>& call) {
  if (!call.is_real(0) && !call.is_real(1)) {
    return each_pair(call.whole(0), call.whole(1), whole_power);
  }
  const Variable<T> base = as_real(call, 0);
  const Variable<T> exponent = aligned(call, as_real(call, 1));
  const bool plain = exponent.numel() == 1 && exponent.dim() <= base.dim() && !call.learns(1);
  const Variable<T> result = plain ? pow(base, exponent.item()) : pow(base, exponent);
  return call.is_real(0) ? AnyVariable(result) : cast<Index>(result.value());
}

/// The first input, as the type of that number. A narrow integer is wrapped later, like any other.
template <class T>
AnyVariable converted(Call<T>& call, Index number) {
  const StoredType* const type = stored_type(number);
  check(type != nullptr, "it cannot cast to type ", type_name(number));
  call.output_types[0] = number;
  if (call.type(0) == number) return call.value(0);
  if (is_floating(type->read_as)) return rounded_to(as_real(call, 0), *type);
  return call.dispatch([&](auto get) -> AnyVariable {
    return type->read_as == DType::boolean ? AnyVariable(cast<bool>(value_of(get(0))))
                                           : AnyVariable(cast<Index>(value_of(get(0))));
  });
}

template <class T>
AnyVariable modulo(Call<T>& call) {
  const bool truncates = call.flag("fmod");
  if (!call.is_real(0)) {
    return each_pair(call.whole(0), call.whole(1),
                     truncates ? truncated_remainder : floored_remainder);
  }
  return truncates ? fmod(call.real(0), call.real(1)) : remainder(call.real(0), call.real(1));
}

template <class T>
AnyVariable is_infinite(Call<T>& call) {
  const Tensor<T> x = call.real(0).value();
  Tensor<bool> found = isinf(x);
  if (!call.flag("detect_negative", true)) found = found & (x > 0);
  return call.flag("detect_positive", true) ? found : found & (x < 0);
}

template <class T>
AnyVariable clip(Call<T>& call) {
  return call.same_type([&](auto get) {
    auto x = get(0);
    if (call.learns(1) || call.learns(2)) {
      if (call.has(1)) x = maximum(x, get(1));
      return call.has(2) ? minimum(x, get(2)) : x;
    }
    using U = ElementOf<decltype(x)>;
    const auto bound = [&](std::string_view name, std::size_t input) -> std::optional<U> {
      if (call.has(input)) return get(input).item();
      if (!Floating<U> || !call.given(name)) return {};
      return static_cast<U>(call.number(name, 0));
    };
    const std::optional<U> low = bound("min", 1);
    const std::optional<U> high = bound("max", 2);
    return low || high ? clamp(x, low, high) : x;
  });
}

template <class T>
AnyVariable parametric_relu(Call<T>& call) {
  const Variable<T> x = call.real(0);
  const Variable<T> slope = call.real(1);
  // Opset 6 takes a vector as one slope for each channel; later ones broadcast it from the end.
  const bool per_channel =
      x.dim() >= 2 && slope.numel() == x.size(1) &&
      (call.opset < 7 || (slope.dim() >= x.dim() - 1 && slope.size(1 - x.dim()) == slope.numel()));
  if (per_channel || slope.numel() == 1) return prelu(x, shaped(slope, {slope.numel()}));
  return where(x.value() > 0, x, x * slope);
}

template <class T>
Variable<T> exponential_unit(const Variable<T>& x, double alpha) {
  const Variable<T> negative = clamp(x, std::optional<T>(), std::optional<T>(0));
  // This is exp(x) - 1, without the cancellation near 0.
  return where(x.value() > 0, x, tanh(negative * 0.5) * (exp(negative) + 1) * alpha);
}

template <class T>
Variable<T> hard_sigmoid(const Variable<T>& x, double slope, double offset) {
  return clamp(x * slope + offset, std::optional<T>(0), std::optional<T>(1));
}

template <class T>
AnyVariable inference_dropout(Call<T>& call) {
  const bool drops =
      call.has(2) && call.mask(2).item() && (!call.has(1) || call.real(1).item() != 0);
  check(!drops, "training mode is not supported; export the model in eval mode");
  if (call.wants(1)) call.outputs[1] = ones<bool>(call.shape(0));
  return call.real(0);
}

/// If, whose inputs are the condition and then each branch's results; see branches.hpp.
template <class T>
AnyVariable chosen_branch(Call<T>& call) {
  check(call.shape(0).numel() == 1, "its condition is ", call.shape(0), ", not one element");
  const std::size_t count = call.outputs.size();
  const std::size_t first = call.mask(0).item() ? 1 : 1 + count;
  for (std::size_t i = 0; i < count; ++i) call.give(i, call.value(first + i), call.type(first + i));
  return call.outputs[0];
}

template <class T>
Operators<T> activations() {
  using C = Call<T>&;
  return {
      {"Relu", 1, 1, "", [](C c) { return c.same_type([](auto get) { return relu(get(0)); }); }},
      {"Sigmoid", 1, 1, "", [](C c) -> AnyVariable { return sigmoid(c.real(0)); }},
      {"Tanh", 1, 1, "", [](C c) -> AnyVariable { return tanh(c.real(0)); }},
      {"Softplus", 1, 1, "", [](C c) -> AnyVariable { return softplus(c.real(0)); }},
      {"Softsign", 1, 1, "", [](C c) -> AnyVariable { return c.real(0) / (abs(c.real(0)) + 1); }},
      {"Mish", 1, 1, "", [](C c) -> AnyVariable { return c.real(0) * tanh(softplus(c.real(0))); }},
      {"Swish", 1, 1, "alpha",
       [](C c) -> AnyVariable { return c.real(0) * sigmoid(c.real(0) * c.number("alpha", 1)); }},
      {"LeakyRelu", 1, 1, "alpha",
       [](C c) -> AnyVariable { return leaky_relu(c.real(0), {c.number("alpha", 0.01)}); }},
      {"PRelu", 2, 2, "", parametric_relu<T>},
      {"Elu", 1, 1, "alpha",
       [](C c) -> AnyVariable { return exponential_unit(c.real(0), c.number("alpha", 1)); }},
      {"Celu", 1, 1, "alpha",
       [](C c) -> AnyVariable { return celu(c.real(0), c.number("alpha", 1)); }},
      {"Selu", 1, 1, "alpha gamma",
       [](C c) -> AnyVariable {
         return exponential_unit(c.real(0), c.number("alpha", 1.6732632423543772)) *
                c.number("gamma", 1.0507009873554805);
       }},
      {"Gelu", 1, 1, "approximate",
       [](C c) -> AnyVariable {
         return gelu(c.real(0), {std::string(c.choice("approximate", {"none", "tanh"}))});
       }},
      {"HardSigmoid", 1, 1, "alpha beta",
       [](C c) -> AnyVariable {
         return hard_sigmoid(c.real(0), c.number("alpha", 0.2), c.number("beta", 0.5));
       }},
      {"HardSwish", 1, 1, "",
       [](C c) -> AnyVariable { return c.real(0) * hard_sigmoid(c.real(0), 1.0 / 6, 0.5); }},
      {"Clip", 1, 3, "min max", clip<T>, 1, 1},
      {"Dropout", 1, 3, "ratio seed is_test", inference_dropout<T>, 2, 1},
  };
}

template <class T>
Operators<T> mathematics() {
  using C = Call<T>&;
  constexpr std::string_view legacy = "broadcast axis";
  constexpr auto total = [](C c) { return arithmetic(c, [](auto a, auto b) { return a + b; }); };
  constexpr auto quotient = [](auto a, auto b) {
    if constexpr (FloatingOperand<decltype(a)>) {
      return a / b;
    } else {
      return div(a, b, {.rounding_mode = "trunc"});
    }
  };
  return {
      {"Abs", 1, 1, "", [](C c) { return c.same_type([](auto get) { return abs(get(0)); }); }},
      {"Neg", 1, 1, "", [](C c) { return c.same_type([](auto get) { return -get(0); }); }},
      {"Exp", 1, 1, "", [](C c) -> AnyVariable { return exp(c.real(0)); }},
      {"Log", 1, 1, "", [](C c) -> AnyVariable { return log(c.real(0)); }},
      {"Sqrt", 1, 1, "", [](C c) -> AnyVariable { return sqrt(c.real(0)); }},
      {"Reciprocal", 1, 1, "", [](C c) -> AnyVariable { return 1 / c.real(0); }},
      {"Erf", 1, 1, "", [](C c) -> AnyVariable { return erf(c.real(0)); }},
      {"Sin", 1, 1, "", [](C c) -> AnyVariable { return sin(c.real(0)); }},
      {"Cos", 1, 1, "", [](C c) -> AnyVariable { return cos(c.real(0)); }},
      {"Tan", 1, 1, "", [](C c) -> AnyVariable { return tan(c.real(0)); }},
      {"Asin", 1, 1, "", [](C c) -> AnyVariable { return asin(c.real(0)); }},
      {"Acos", 1, 1, "", [](C c) -> AnyVariable { return acos(c.real(0)); }},
      {"Atan", 1, 1, "", [](C c) -> AnyVariable { return atan(c.real(0)); }},
      {"Sinh", 1, 1, "", [](C c) -> AnyVariable { return sinh(c.real(0)); }},
      {"Cosh", 1, 1, "", [](C c) -> AnyVariable { return cosh(c.real(0)); }},
      {"Asinh", 1, 1, "", [](C c) -> AnyVariable { return asinh(c.real(0)); }},
      {"Acosh", 1, 1, "", [](C c) -> AnyVariable { return acosh(c.real(0)); }},
      {"Atanh", 1, 1, "", [](C c) -> AnyVariable { return atanh(c.real(0)); }},
      {"Round", 1, 1, "", [](C c) -> AnyVariable { return round(c.real(0)); }},
      {"Sign", 1, 1, "", [](C c) { return c.same_type([](auto get) { return sign(get(0)); }); }},
      {"Floor", 1, 1, "",
       [](C c) -> AnyVariable {
         return each(c.real(0).value(), [](T x) { return std::floor(x); });
       }},
      {"Ceil", 1, 1, "",
       [](C c) -> AnyVariable {
         return each(c.real(0).value(), [](T x) { return std::ceil(x); });
       }},
      {"Add", 2, 2, legacy, total},
      {"Sum", 1, any_number, "", total},
      {"Mean", 1, any_number, "",
       [](C c) -> AnyVariable {
         Variable<T> all = c.real(0);
         for (std::size_t i = 1; i < c.count(); ++i) all = all + c.real(i);
         return all / c.count();
       }},
      {"Sub", 2, 2, legacy,
       [](C c) { return arithmetic(c, [](auto a, auto b) { return a - b; }); }},
      {"Mul", 2, 2, legacy,
       [](C c) { return arithmetic(c, [](auto a, auto b) { return a * b; }); }},
      {"Div", 2, 2, legacy, [](C c) { return arithmetic(c, decltype(quotient){}); }},
      {"Pow", 2, 2, legacy, power<T>, 1, 1},
      {"Mod", 2, 2, "fmod", modulo<T>},
      {"Max", 1, any_number, "",
       [](C c) { return arithmetic(c, [](auto a, auto b) { return maximum(a, b); }); }},
      {"Min", 1, any_number, "",
       [](C c) { return arithmetic(c, [](auto a, auto b) { return minimum(a, b); }); }},
      {"Cast", 1, 1, "to saturate round_mode",
       [](C c) { return converted(c, c.integer("to", 0)); }},
      {"CastLike", 2, 2, "saturate round_mode", [](C c) { return converted(c, c.type(1)); }},
  };
}

template <class T>
Operators<T> logic() {
  using C = Call<T>&;
  constexpr std::string_view legacy = "broadcast axis";
  return {
      {"Equal", 2, 2, legacy,
       [](C c) { return comparison(c, [](auto a, auto b) { return a == b; }); }},
      {"Less", 2, 2, legacy,
       [](C c) { return comparison(c, [](auto a, auto b) { return a < b; }); }},
      {"Greater", 2, 2, legacy,
       [](C c) { return comparison(c, [](auto a, auto b) { return b < a; }); }},
      {"LessOrEqual", 2, 2, "",
       [](C c) { return comparison(c, [](auto a, auto b) { return a <= b; }); }},
      {"GreaterOrEqual", 2, 2, "",
       [](C c) { return comparison(c, [](auto a, auto b) { return b <= a; }); }},
      {"IsNaN", 1, 1, "",
       [](C c) -> AnyVariable { return ~(c.real(0).value() == c.real(0).value()); }},
      {"IsInf", 1, 1, "detect_negative detect_positive", is_infinite<T>},
      {"Not", 1, 1, "", [](C c) -> AnyVariable { return ~c.mask(0); }},
      {"And", 2, 2, legacy, [](C c) -> AnyVariable { return c.mask(0) & aligned(c, c.mask(1)); }},
      {"Or", 2, 2, legacy, [](C c) -> AnyVariable { return c.mask(0) | aligned(c, c.mask(1)); }},
      {"Xor", 2, 2, legacy,
       [](C c) { return comparison(c, [](auto a, auto b) { return ~(a == b); }); }},
      {"If", 1, any_number, "then_branch else_branch", chosen_branch<T>, any_number},
      {"Where", 3, 3, "",
       [](C c) {
         return c.same_type([&](auto get) { return where(c.mask(0), get(1), get(2)); }, 1);
       }},
  };
}

}  // namespace tinytensor::detail::onnx
