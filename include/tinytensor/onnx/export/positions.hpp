// The exports of the ops that sort, scatter, or view diagonals and windows.
#pragma once

#include <string>

#include "tinytensor/onnx/export/reductions.hpp"
#include "tinytensor/onnx/export/shapes.hpp"
#include "tinytensor/ops/diagonal.hpp"
#include "tinytensor/ops/neighbours.hpp"

namespace tinytensor::detail::onnx::exporting {

inline Value scatter_reduced(const Op& op) {
  const Shape used = op.shape("index").empty() ? Shape{1} : op.shape("index");
  if (used.numel() == 0) return op["input"];
  const auto scatter_with = [&](const Value& table, const Value& source, const std::string& how) {
    return node("ScatterElements", {table, index_of(op), node("Expand", {source, used})},
                {{"axis", op.dim()}, {"reduction", how}});
  };
  const std::string reduce = op.word("reduce", "");
  Value table = op["input"];
  // Any one of the terms is a start that does not change their maximum or minimum.
  if (!op.flag("include_self", true)) {
    table = scatter_with(table, reduce == "prod" ? op.full({}, 1) : op["src"], "none");
  }
  return scatter_with(table, op["src"], reduce == "prod" ? "mul" : reduce.substr(1));
}

/// Where the elements of the op's diagonal are, in the flattened input.
inline Value diagonal_places(const Op& op) {
  const Tensor<Index> all = tinytensor::reshape(arange(op.shape().numel()), op.shape());
  const Tensor<Index> places = tinytensor::diagonal(all, op.integer("offset", 0),
                                                    op.integer("dim1", 0), op.integer("dim2", 1));
  return constant(op.writer, {places.numel()}, places.to_vector(), DType::int64);
}

inline Value with_diagonal(const Op& op) {
  const Value whole = in_shape(op["input"], {op.result.numel()});
  const Value source = in_shape(op["src"], {op.shape("src").numel()});
  return in_shape(node("ScatterElements", {whole, diagonal_places(op), source}), op.result);
}

inline Value unfolded(const Op& op) {
  if (op.source("input").value.shape.empty()) return slice_of(op["input"], 0, 0, op.result[0]);
  const Index d = op.dim();
  const Tensor<Index> places =
      tinytensor::unfold(arange(op.shape()[d]), 0, op.integer("size", 0), op.integer("step", 1));
  const Value index = constant(op.writer, places.shape(), places.to_vector(), DType::int64);
  Integers order = counting(op.result.rank());
  order.erase(order.begin() + d + 1);
  order.push_back(d + 1);
  return node("Transpose", {node("Gather", {op["input"], index}, {{"axis", d}})},
              {{"perm", order}});
}

inline Exports positioning() {
  using O = const Op&;
  return {
      {"argsort", "input dim descending stable",
       [](O op) { return top_indices(op, op.shape()[op.dim()], op.flag("descending")); }, 1},
      {"scatter", "input dim index src", [](O op) { return scattered(op, "none"); }, 1},
      {"scatter_reduce", "input dim index src reduce include_self", scatter_reduced, 1},
      {"diagonal", "input offset dim1 dim2",
       [](O op) {
         const Value whole = in_shape(op["input"], {op.shape().numel()});
         return in_shape(node("Gather", {whole, diagonal_places(op)}), op.result);
       }},
      {"diagonal_scatter", "input src offset dim1 dim2", with_diagonal},
      {"unfold", "input dim size step", unfolded, 1},
  };
}

}  // namespace tinytensor::detail::onnx::exporting
