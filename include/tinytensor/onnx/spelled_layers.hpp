// Runs a layer norm or an attention that a file spells out as one op. Each function gives nothing
// if the tensors do not suit that op.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "tinytensor/onnx/run.hpp"

namespace tinytensor::detail::onnx {

template <class T>
Variable<T> spelled_layer_norm(const Run<T>& run, const Pattern& pattern, const Variable<T>& x) {
  for (const Wiring::Step* step : pattern.steps) {
    if (run.graph.operations[step->operation].type != "ReduceMean") continue;
    const Slots inputs = run.inputs_of(*step);
    const Call<T> call = run.call(*step, inputs);
    const Integers axes = call.list("axes", 1);
    const bool last = axes.size() == 1 && dimension(axes[0], x.dim()) == x.dim() - 1;
    if (!last || !call.flag("keepdims", true)) return {};
  }
  const std::optional<T> eps = run.number(pattern.slot(Letter::c), x.dim());
  if (!eps || !(*eps >= 0)) return {};
  const Shape shape{x.size(-1)};
  const auto vector = [&](Letter letter) {
    const RawTensor* const found = run.real(pattern.slot(letter));
    return found != nullptr && found->shape == shape ? Variable<T>(typed<T>(*found))
                                                     : Variable<T>();
  };
  const Variable<T> weight = vector(Letter::a);
  const Variable<T> bias = vector(Letter::b);
  if (pattern.slot(Letter::a) != Wiring::none && !(weight.defined() && bias.defined())) return {};
  return layer_norm(x, shape, weight, bias, {*eps});
}

/// What the scores are multiplied by, if that is one ordinary number.
template <class T>
std::optional<double> scale_of_scores(const Run<T>& run, const Pattern& pattern, int rank) {
  const bool divides = pattern.slot(Letter::c) != Wiring::none;
  const std::size_t slot = pattern.slot(divides ? Letter::c : Letter::d);
  const std::optional<T> number = slot == Wiring::none ? T{1} : run.number(slot, rank);
  if (!number || !std::isnormal(*number)) return {};
  return divides ? 1 / static_cast<double>(*number) : *number;
}

template <class T>
Variable<T> spelled_attention(const Run<T>& run, const Pattern& pattern, const Variable<T>& query) {
  const int rank = query.dim();
  if (rank < 3) return {};
  const auto operand = [&](Letter letter) {
    const RawTensor* const found = run.real(pattern.slot(letter));
    return found != nullptr ? Variable<T>(typed<T>(*found)) : Variable<T>();
  };
  const Shape heads = part(query.shape(), 0, rank - 2);
  const auto fits = [&](const Variable<T>& x) {
    return x.defined() && x.dim() == rank && part(x.shape(), 0, rank - 2) == heads;
  };
  const Variable<T> turned_key = operand(Letter::a);
  const Variable<T> value = operand(Letter::b);
  const std::optional<double> scale = scale_of_scores(run, pattern, rank);
  if (!fits(turned_key) || !fits(value) || !scale) return {};
  for (const Wiring::Step* step : pattern.steps) {
    if (run.graph.operations[step->operation].type != "Softmax") continue;
    const Index axis = run.call(*step).integer("axis", run.graph.opset < 13 ? 1 : -1);
    if (dimension(axis, rank) != rank - 1) return {};
  }
  Variable<T> mask = operand(Letter::e);
  if (pattern.slot(Letter::e) != Wiring::none) {
    const Shape scores = replaced(query.shape(), -1, turned_key.size(-1));
    if (!mask.defined() || broadcast_shapes("mask", mask.shape(), scores) != scores) return {};
    mask = expand(mask, scores);
  }
  Variable<T> out = scaled_dot_product_attention(query, transpose(turned_key, -2, -1), value, mask,
                                                 {.scale = *scale});
  // The op gives zeros for a query that sees no key, where Softmax gives NaN, and the file may turn
  // NaN into zeros. A row's first element shows either, and the nodes then decide.
  const RawTensor& all = node_of(out)->value;
  const RawTensor firsts = contiguous(all.view(replaced(all.shape, -1, 1), all.strides));
  const auto* const first = static_cast<const T*>(firsts.data());
  if (!std::all_of(first, first + firsts.numel(), [](T one) { return std::abs(one) > 0; }))
    return {};
  return out;
}

}  // namespace tinytensor::detail::onnx
