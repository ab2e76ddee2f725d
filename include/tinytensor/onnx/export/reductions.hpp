// The exports of the ops that reduce or accumulate along dimensions.
#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>

#include "tinytensor/onnx/export/op.hpp"

namespace tinytensor::detail::onnx::exporting {

/// `type` over the op's "dim". They count from the start, since ONNX Runtime leaves an empty
/// tensor as it is when given a negative axis.
inline Value over_dims(const Op& op, std::string_view type, const Value& x, bool keepdim) {
  Integers dims = op.integers("dim");
  for (Index& d : dims) d = wrap_dim("dim", d, op.shape());
  return reduce(type, x, dims, keepdim);
}

inline Export reduction(std::string_view function, std::string_view type) {
  return {function, "input dim keepdim",
          [=](const Op& op) { return over_dims(op, type, op["input"], op.flag("keepdim")); }, 1};
}

inline Value position_of(const Op& op, std::string_view type) {
  const Value x = op.has("dim") ? op.tensor("input") : in_shape(op.tensor("input"), {-1});
  return in_shape(giving(DType::int64, node(type, {x}, {{"axis", op.dim()}})), op.result);
}

inline Value variance(const Op& op) {
  const Value centred = op["input"] - over_dims(op, "ReduceMean", op["input"], true);
  const Index count = op.shape().numel() / op.result.numel();
  return over_dims(op, "ReduceSum", centred * centred, op.flag("keepdim")) /
         std::max(static_cast<double>(count) - op.number("correction", 1), 0.0);
}

/// Each round multiplies by the products that end twice as far back.
inline Value running_product(const Op& op) {
  const Index d = op.dim();
  const Index size = op.shape()[d];
  Value x = op["input"];
  for (Index reach = 1; reach < size; reach *= 2) {
    const Value rest = slice_of(x, d, reach, size) * slice_of(x, d, 0, size - reach);
    x = node("Concat", {slice_of(x, d, 0, reach), rest}, {{"axis", d}});
  }
  return x;
}

inline Value top_indices(const Op& op, Index count, bool largest) {
  return giving(DType::int64,
                node("TopK", {op.tensor("input"), Shape{count}},
                     {{"axis", op.dim(-1)}, {"largest", static_cast<Index>(largest)}}, 2));
}

inline Value vector_norm_of(const Op& op) {
  const double order = op.number("ord", 2);
  const auto over = [&](std::string_view type, const Value& x) {
    return over_dims(op, type, x, op.flag("keepdim"));
  };
  if (order == 2) return over("ReduceL2", op["input"]);
  const Value sizes = node("Abs", {op["input"]});
  if (std::isinf(order)) return over(order > 0 ? "ReduceMax" : "ReduceMin", sizes);
  if (order == 0) return over("ReduceSum", node("Sign", {sizes}));
  return node("Pow", {over("ReduceSum", node("Pow", {sizes, order})), 1 / order});
}

inline Exports reductions() {
  using O = const Op&;
  return {
      reduction("sum", "ReduceSum"),
      reduction("mean", "ReduceMean"),
      reduction("amax", "ReduceMax"),
      reduction("amin", "ReduceMin"),
      reduction("max", "ReduceMax"),
      reduction("min", "ReduceMin"),
      reduction("max.values", "ReduceMax"),
      reduction("min.values", "ReduceMin"),
      reduction("logsumexp", "ReduceLogSumExp"),
      {"argmax", "input dim keepdim", [](O op) { return position_of(op, "ArgMax"); }, 1},
      {"argmin", "input dim keepdim", [](O op) { return position_of(op, "ArgMin"); }, 1},
      {"var", "input dim correction keepdim", variance, 1},
      {"std", "input dim correction keepdim", [](O op) { return node("Sqrt", {variance(op)}); }, 1},
      {"cumsum", "input dim",
       [](O op) {
         return node("CumSum", {op["input"], op.as(DType::int64, "dim")});
       },
       1},
      {"cumprod", "input dim", running_product, 1},
      {"topk.indices", "input k dim largest",
       [](O op) { return top_indices(op, op.integer("k", 0), op.flag("largest", true)); }, 1},
      {"linalg.vector_norm", "input ord dim keepdim", vector_norm_of, 1},
      {"softmax", "input dim",
       [](O op) {
         return node("Softmax", {op["input"]}, {{"axis", op.dim()}});
       },
       1},
      {"log_softmax", "input dim",
       [](O op) {
         return node("LogSoftmax", {op["input"]}, {{"axis", op.dim()}});
       },
       1},
  };
}

}  // namespace tinytensor::detail::onnx::exporting
