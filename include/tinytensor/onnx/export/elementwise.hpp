// The exports of the ops that work element by element.
#pragma once

#include <numbers>
#include <string>
#include <string_view>

#include "tinytensor/onnx/export/op.hpp"

namespace tinytensor::detail::onnx::exporting {

/// A function of one tensor that ONNX has as it is.
inline Export unary(std::string_view function, std::string_view type) {
  return {function, "input", [=](const Op& op) { return node(type, {op["input"]}); }};
}

inline Export binary(std::string_view function, std::string_view type) {
  return {function, "input other", [=](const Op& op) {
            // ONNX has no arithmetic on bools.
            const bool logical = type == "And" || type == "Or" || type == "Xor";
            const DType common = op.dtype == DType::boolean && !logical ? DType::int64 : op.dtype;
            return node(type, {op.as(common, "input"), op.as(common, "other")});
          }};
}

inline Value compared(const Op& op, std::string_view type) {
  const DType own = op.source(op.is_tensor("input") ? "input" : "other").value.dtype;
  const DType common = own == DType::boolean ? DType::int64 : widened(own);
  // A number is first rounded to the tensor's type.
  const auto side = [&](const std::string& name) {
    return cast_to(common, op.as(op.is_tensor(name) ? common : own, name));
  };
  return test(type, {side("input"), side("other")});
}

inline Export comparison(std::string_view function, std::string_view type) {
  return {function, "input other", [=](const Op& op) { return compared(op, type); }};
}

/// Runtimes lack Where for bools.
inline Value select_by(const Value& condition, const Value& yes, const Value& no) {
  if (yes.dtype != DType::boolean) return choose(condition, yes, no);
  return node("Or", {node("And", {condition, yes}), node("And", {node("Not", {condition}), no})});
}

inline Value truncated(const Value& x) {
  return is_floating(x.dtype) ? choose(less(x, 0), node("Ceil", {x}), node("Floor", {x})) : x;
}

/// With the sign of `a`, as in C.
inline Value truncated_rest(const Value& a, const Value& b) {
  return node("Mod", {a, b}, {{"fmod", Index{1}}});
}

/// With the sign of `b`, as in Python.
inline Value floored_rest(const Value& a, const Value& b) {
  const Value rest = truncated_rest(a, b);
  return choose(less(node("Sign", {rest}) * b, 0), rest + b, rest);
}

inline Value quotient(const Op& op) {
  const Value a = op["input"];
  const Value b = op["other"];
  if (!op.has("rounding_mode")) return a / b;
  if (op.word("rounding_mode", "") == "trunc") return truncated(a / b);
  // From the remainder, as PyTorch does: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
  const Value rest = truncated_rest(a, b);
  const Value whole = (a - rest) / b - cast_to(op.dtype, less(node("Sign", {rest}) * b, 0));
  return is_floating(op.dtype) ? choose(equal(b, 0), a / b, node("Round", {whole})) : whole;
}

/// Near 0, it takes back what rounding added to 1 + x.
inline Value log_of_one_plus(const Value& x) {
  const Value sum = x + 1;
  return node("Log", {sum}) - choose(less(node("Abs", {x}), 0.5), (sum - 1 - x) / sum, 0);
}

/// The angle of the point (x, y). It takes a zero as positive, whatever its sign.
inline Value angle(const Value& y, const Value& x) {
  const Value slope = choose(equal(y, 0), 0, y / choose(equal(x, 0), 0, x));
  const Value right = node("Atan", {slope});
  return choose(less(x, 0), choose(less(y, 0), right - std::numbers::pi, right + std::numbers::pi),
                right);
}

inline Value log_of_added_exponentials(const Value& a, const Value& b) {
  const Value gap = choose(equal(a, b), 0, node("Abs", {a - b}));
  return node("Max", {a, b}) + node("Softplus", {-gap});
}

inline Value clamped(const Op& op) {
  const Value above = op.has("min") ? node("Max", {op["input"], op["min"]}) : op["input"];
  return op.has("max") ? node("Min", {above, op["max"]}) : above;
}

/// A vector, shaped to broadcast along dimension 1 of a tensor of that rank.
inline Value per_channel(const Value& x, int rank) {
  return in_shape(x, rank < 2 ? Shape{} : joined({-1}, filled(rank - 2, 1)));
}

inline Exports mathematics() {
  using O = const Op&;
  return {
      unary("neg", "Neg"),
      unary("abs", "Abs"),
      unary("exp", "Exp"),
      unary("log", "Log"),
      unary("sqrt", "Sqrt"),
      unary("sin", "Sin"),
      unary("cos", "Cos"),
      unary("erf", "Erf"),
      unary("floor", "Floor"),
      unary("ceil", "Ceil"),
      unary("round", "Round"),
      unary("sign", "Sign"),
      unary("tan", "Tan"),
      unary("asin", "Asin"),
      unary("acos", "Acos"),
      unary("atan", "Atan"),
      unary("sinh", "Sinh"),
      unary("cosh", "Cosh"),
      unary("asinh", "Asinh"),
      unary("acosh", "Acosh"),
      unary("atanh", "Atanh"),
      binary("add", "Add"),
      binary("sub", "Sub"),
      binary("mul", "Mul"),
      binary("pow", "Pow"),
      binary("maximum", "Max"),
      binary("minimum", "Min"),
      {"div", "input other rounding_mode", quotient},
      {"rsqrt", "input", [](O op) { return 1 / node("Sqrt", {op["input"]}); }},
      {"log1p", "input", [](O op) { return log_of_one_plus(op["input"]); }},
      {"log2", "input", [](O op) { return node("Log", {op["input"]}) * std::numbers::log2e; }},
      {"log10", "input", [](O op) { return node("Log", {op["input"]}) * std::numbers::log10e; }},
      {"logit", "input", [](O op) { return node("Log", {op["input"] / (1 - op["input"])}); }},
      // This form does not cancel near 0.
      {"expm1", "input",
       [](O op) { return node("Tanh", {op["input"] / 2}) * (node("Exp", {op["input"]}) + 1); }},
      {"trunc", "input", [](O op) { return truncated(op["input"]); }},
      {"fmod", "input other", [](O op) { return truncated_rest(op["input"], op["other"]); }},
      {"remainder", "input other", [](O op) { return floored_rest(op["input"], op["other"]); }},
      {"atan2", "input other", [](O op) { return angle(op["input"], op["other"]); }},
      {"logaddexp", "input other",
       [](O op) { return log_of_added_exponentials(op["input"], op["other"]); }},
      {"hardtanh", "input min max", clamped},
      {"clamp", "input min max", clamped},
      // A cast, or a move between devices.
      {"to", "input target", [](O op) { return op["input"]; }},
  };
}

inline Exports logic() {
  using O = const Op&;
  return {
      comparison("eq", "Equal"),
      comparison("lt", "Less"),
      comparison("le", "LessOrEqual"),
      comparison("gt", "Greater"),
      comparison("ge", "GreaterOrEqual"),
      {"ne", "input other", [](O op) { return node("Not", {compared(op, "Equal")}); }},
      unary("logical_not", "Not"),
      binary("logical_and", "And"),
      binary("logical_or", "Or"),
      {"where", "condition input other",
       [](O op) { return select_by(op.tensor("condition"), op["input"], op["other"]); }},
      {"masked_fill", "input mask value",
       [](O op) { return select_by(op.tensor("mask"), op["value"], op["input"]); }},
  };
}

inline Exports activations() {
  using O = const Op&;
  return {
      unary("tanh", "Tanh"),
      unary("sigmoid", "Sigmoid"),
      unary("selu", "Selu"),
      unary("mish", "Mish"),
      unary("hardswish", "HardSwish"),
      {"hardsigmoid", "input",
       [](O op) {
         return node("HardSigmoid", {op["input"]}, {{"alpha", 1.0 / 6}});
       }},
      {"elu", "input alpha",
       [](O op) {
         return node("Elu", {op["input"]}, {{"alpha", op.number("alpha", 1)}});
       }},
      {"celu", "input alpha",
       [](O op) {
         const Value x = op["input"];
         const double alpha = op.number("alpha", 1);
         return choose(less(0, x), x, (node("Exp", {x / alpha}) - 1) * alpha);
       }},
      {"relu", "input",
       [](O op) {
         return is_floating(op.dtype) ? node("Relu", {op["input"]}) : node("Max", {op["input"], 0});
       }},
      {"silu", "input", [](O op) { return op["input"] * node("Sigmoid", {op["input"]}); }},
      {"gelu", "input approximate",
       [](O op) {
         return node("Gelu", {op["input"]}, {{"approximate", op.word("approximate", "none")}});
       }},
      {"leaky_relu", "input negative_slope",
       [](O op) {
         return node("LeakyRelu", {op["input"]}, {{"alpha", op.number("negative_slope", 0.01)}});
       }},
      {"prelu", "input weight",
       [](O op) {
         return node("PRelu", {op["input"], per_channel(op["weight"], op.shape().rank())});
       }},
      {"softplus", "input beta threshold",
       [](O op) {
         const double beta = op.number("beta", 1);
         const Value scaled = op["input"] * beta;
         return choose(less(op.number("threshold", 20), scaled), op["input"],
                       node("Softplus", {scaled}) / beta);
       }},
  };
}

}  // namespace tinytensor::detail::onnx::exporting
