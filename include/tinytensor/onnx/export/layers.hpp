// The exports of products, attention and the norms.
#pragma once

#include <cmath>
#include <limits>
#include <string>
#include <string_view>

#include "tinytensor/onnx/export/elementwise.hpp"
#include "tinytensor/onnx/export/shapes.hpp"

namespace tinytensor::detail::onnx::exporting {

/// Gemm reads the weight as it lies, so the file's weight is the module's.
inline Value affine(const Op& op) {
  const Shape shape = op.shape();
  const bool flat = shape.rank() == 2;
  const Shape rows{part(shape, 0, shape.rank() - 1).numel(), shape[-1]};
  const Value out = node(
      "Gemm", {flat ? op["input"] : in_shape(op["input"], rows), op["weight"], op.tensor("bias")},
      {{"transB", Index{1}}});
  return flat ? out : in_shape(out, op.result);
}

inline Value attention(const Op& op) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  const Shape query = op.shape("query");
  const Shape key = op.shape("key");
  const double scale = op.number("scale", 1 / std::sqrt(static_cast<double>(query[-1])));
  Value scores = node("MatMul", {op["query"], transposed(op["key"], key.rank(), -2, -1)}) * scale;
  if (op.flag("is_causal")) {
    // From two vectors, so that the file holds no square mask.
    const Value rows = constant(op.writer, {query[-2], 1}, counting(query[-2]), DType::int64);
    scores = choose(less(rows, counting(key[-2])), hidden, scores);
  }
  const Value mask = op.tensor("attn_mask");
  if (mask.defined()) {
    scores = mask.dtype == DType::boolean ? choose(mask, scores, hidden) : scores + mask;
  }
  Value weights = node("Softmax", {scores});
  // A query that sees no key gives zeros.
  if (mask.defined())
    weights = choose(equal(reduce("ReduceMax", scores, {-1}, true), hidden), 0, weights);
  return node("MatMul", {weights, op["value"]});
}

inline Value weight_or_ones(const Op& op, const Shape& shape) {
  return op.has("weight") ? op["weight"] : op.full(shape, 1);
}

inline Value with_channel_weights(const Op& op, Value x) {
  if (op.has("weight")) x = x * per_channel(op["weight"], op.result.rank());
  return op.has("bias") ? x + per_channel(op["bias"], op.result.rank()) : x;
}

/// Mean 0 and variance 1 over `dims`.
inline Value standardised(const Op& op, const Value& x, const Integers& dims) {
  // The second mean takes out the rounding of the first, which matters if that is large.
  const Value rough = x - reduce("ReduceMean", x, dims, true);
  const Value centred = rough - reduce("ReduceMean", rough, dims, true);
  const Value variance = reduce("ReduceMean", centred * centred, dims, true);
  return centred / node("Sqrt", {variance + op.number("eps", 1e-5)});
}

inline Value batch_normalised(const Op& op) {
  if (op.flag("training")) {
    check(!op.has("running_mean"), "it ran in training mode; call eval() on the model first");
    const Integers others = integers_of(erased(counting(op.result.rank()), 1));
    return with_channel_weights(op, standardised(op, op["input"], others));
  }
  // The op has nameless copies of the statistics. Their module's name is in that of its weight.
  const std::string weight = op.has("weight") ? op.source("weight").title() : "";
  const auto statistic = [&](const std::string& name) {
    constexpr std::string_view last = "weight";
    return op.tensor(
        name, weight.ends_with(last) ? weight.substr(0, weight.size() - last.size()) + name : "");
  };
  const Shape channels{op.result[1]};
  return node("BatchNormalization",
              {op["input"], weight_or_ones(op, channels),
               op.has("bias") ? op["bias"] : op.full(channels, 0), statistic("running_mean"),
               statistic("running_var")},
              {{"epsilon", op.number("eps", 1e-5)}});
}

inline Value layer_normalised(const Op& op) {
  const Shape shape = op.integers("normalized_shape");
  return node("LayerNormalization", {op["input"], weight_or_ones(op, shape), op.tensor("bias")},
              {{"axis", Index{-shape.rank()}}, {"epsilon", op.number("eps", 1e-5)}});
}

inline Value rms_normalised(const Op& op) {
  Integers dims = counting(op.result.rank());
  dims.erase(dims.begin(), dims.end() - Shape(op.integers("normalized_shape")).rank());
  const Value x = op["input"];
  const Value out = x / node("Sqrt", {reduce("ReduceMean", x * x, dims, true) + op["eps"]});
  return op.has("weight") ? out * op["weight"] : out;
}

inline Value group_normalised(const Op& op) {
  const Value groups = in_shape(op["input"], {op.result[0], op.integer("num_groups", 1), -1});
  return with_channel_weights(op, in_shape(standardised(op, groups, {2}), op.result));
}

inline Exports layers() {
  return {
      binary("matmul", "MatMul"),
      {"linear", "input weight bias", affine},
      {"scaled_dot_product_attention", "query key value attn_mask is_causal scale", attention},
      {"batch_norm", "input running_mean running_var weight bias training momentum eps",
       batch_normalised},
      {"layer_norm", "input normalized_shape weight bias eps", layer_normalised},
      {"rms_norm", "input normalized_shape weight eps", rms_normalised},
      {"group_norm", "input num_groups weight bias eps", group_normalised},
  };
}

}  // namespace tinytensor::detail::onnx::exporting
