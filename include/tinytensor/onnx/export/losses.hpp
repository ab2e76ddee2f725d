// The exports of the losses.
#pragma once

#include <string>

#include "tinytensor/onnx/export/elementwise.hpp"

namespace tinytensor::detail::onnx::exporting {

/// Applies the op's "reduction" to its terms.
inline Value total_loss(const Op& op, const Value& terms) {
  const std::string reduction = op.word("reduction", "mean");
  if (reduction == "none") return in_shape(terms, op.result);
  return reduce(reduction == "sum" ? "ReduceSum" : "ReduceMean", terms, {}, false);
}

inline Value distance(const Op& op) { return node("Abs", {op["input"] - op["target"]}); }

inline Value huber(const Value& error, double delta) {
  return choose(less(error, delta), error * error * 0.5, (error - delta / 2) * delta);
}

inline Value logit_loss(const Op& op) {
  const Value target = op["target"];
  Value positive = target * node("Softplus", {-op["input"]});
  if (op.has("pos_weight")) positive = positive * op["pos_weight"];
  const Value terms = positive + (1 - target) * node("Softplus", {op["input"]});
  return total_loss(op, op.has("weight") ? terms * op["weight"] : terms);
}

/// As in PyTorch, a logarithm counts as at least -100.
inline Value probability_loss(const Op& op) {
  const Value yes = node("Max", {node("Log", {op["input"]}), -100});
  const Value no = node("Max", {log_of_one_plus(-op["input"]), -100});
  const Value terms = (op["target"] - 1) * no - op["target"] * yes;
  return total_loss(op, op.has("weight") ? terms * op["weight"] : terms);
}

/// The loss of log-probabilities, against labels or probabilities.
inline Value class_loss(const Op& op, const Value& logarithms) {
  const Shape shape = op.shape();
  const double smoothing = op.number("label_smoothing", 0);
  const double spread = smoothing / static_cast<double>(shape[1]);
  const Value weight = op.has("weight") ? op["weight"] : op.full({shape[1]}, 1);
  const Value costs = -logarithms * per_channel(weight, shape.rank());
  if (is_floating(op.source("target").value.dtype)) {
    const Value shares = op["target"] * (1 - smoothing) + spread;
    return total_loss(op, reduce("ReduceSum", costs * shares, {1}, true));
  }
  const Value given = in_shape(op.tensor("target"), replaced(shape, 1, 1));
  const Value ignored = equal(given, static_cast<double>(op.integer("ignore_index", -100)));
  const Value labels = choose(ignored, 0, given);
  Value terms = node("GatherElements", {costs, labels}, {{"axis", Index{1}}});
  if (smoothing > 0)
    terms = terms * (1 - smoothing) + reduce("ReduceSum", costs, {1}, true) * spread;
  terms = choose(ignored, 0, terms);
  if (op.word("reduction", "mean") != "mean") return total_loss(op, terms);
  const Value weights = choose(ignored, 0, node("Gather", {weight, labels}));
  return reduce("ReduceSum", terms, {}, false) / reduce("ReduceSum", weights, {}, false);
}

inline Exports losses() {
  using O = const Op&;
  return {
      {"l1_loss", "input target reduction", [](O op) { return total_loss(op, distance(op)); }},
      {"mse_loss", "input target reduction",
       [](O op) {
         return total_loss(op, node("Pow", {op["input"] - op["target"], 2}));
       }},
      {"huber_loss", "input target reduction delta",
       [](O op) { return total_loss(op, huber(distance(op), op.number("delta", 1))); }},
      {"binary_cross_entropy_with_logits", "input target weight reduction pos_weight", logit_loss},
      {"binary_cross_entropy", "input target weight reduction", probability_loss},
      {"nll_loss", "input target weight ignore_index reduction",
       [](O op) { return class_loss(op, op["input"]); }, 2},
      {"cross_entropy", "input target weight ignore_index reduction label_smoothing",
       [](O op) {
         return class_loss(op, node("LogSoftmax", {op["input"]}, {{"axis", Index{1}}}));
       },
       2},
  };
}

}  // namespace tinytensor::detail::onnx::exporting
