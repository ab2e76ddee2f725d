// The exports of the ops that work element by element.
#pragma once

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
  const Value a = op.as(own, "input");
  const Value b = op.as(own, "other");
  const DType common = own == DType::boolean ? DType::int64 : own;
  return test(type, {cast_to(common, a), cast_to(common, b)});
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

inline Value quotient(const Op& op) {
  const Value a = op["input"];
  const Value b = op["other"];
  if (!op.has("rounding_mode")) return a / b;
  if (op.word("rounding_mode", "") == "trunc") return truncated(a / b);
  // From the remainder, as PyTorch does: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
  const Value rest = node("Mod", {a, b}, {{"fmod", Index{1}}});
  const Value whole = (a - rest) / b - cast_to(op.dtype, less(node("Sign", {rest}) * b, 0));
  return is_floating(op.dtype) ? choose(equal(b, 0), a / b, node("Round", {whole})) : whole;
}

/// Near 0, it takes back what rounding added to 1 + x.
inline Value log_of_one_plus(const Value& x) {
  const Value sum = x + 1;
  return node("Log", {sum}) - choose(less(node("Abs", {x}), 0.5), (sum - 1 - x) / sum, 0);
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
      binary("add", "Add"),
      binary("sub", "Sub"),
      binary("mul", "Mul"),
      binary("pow", "Pow"),
      binary("maximum", "Max"),
      binary("minimum", "Min"),
      {"div", "input other rounding_mode", quotient},
      {"rsqrt", "input", [](O op) { return 1 / node("Sqrt", {op["input"]}); }},
      {"log1p", "input", [](O op) { return log_of_one_plus(op["input"]); }},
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
