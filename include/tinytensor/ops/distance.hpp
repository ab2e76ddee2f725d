// Distances and angles between vectors, and the losses that are made of them.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/loss_reduction.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/vector_norm.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// The options of `normalize`.
struct NormalizeOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The order of the norm.
  double p = 2;
  /// The dimensions that hold each vector.
  Dims dim = 1;
  /// The least that is divided by.
  double eps = 1e-12;
};

/// Divides each vector by its norm.
template <FloatingOperand X>
X normalize(const X& input, const NormalizeOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(normalize, input, options);
  return input / clamp(linalg::vector_norm(input, options.p, options.dim, true), options.eps);
}

/// The options of `cosine_similarity`.
struct CosineSimilarityOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The dimension that holds each vector, after broadcasting.
  std::int64_t dim = 1;
  /// The least norm that is divided by.
  double eps = 1e-8;
};

/// The cosine of the angle between each pair of vectors, with broadcasting.
template <FloatingOperand A, OperandLike<A> B>
auto cosine_similarity(const A& x1, const B& x2, const CosineSimilarityOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(cosine_similarity, x1, x2, options);
  const Shape shape = detail::broadcast_shapes("cosine_similarity", x1.shape(), x2.shape());
  const int dim = detail::wrap_dim("cosine_similarity", options.dim, shape);
  const auto unit = [&](const auto& x) {
    // Only the vectors are expanded, so that each is normalised once.
    Shape whole = detail::joined(detail::filled(shape.rank() - x.dim(), 1), x.shape());
    if (!shape.empty()) whole[dim] = shape[dim];
    return normalize(whole == x.shape() ? x : expand(x, whole), {.dim = dim, .eps = options.eps});
  };
  return sum(unit(x1) * unit(x2), dim);
}

/// The `p`-norm of the whole of `input - other`.
template <FloatingOperand A, OperandLike<A> B>
auto dist(const A& input, const B& other, Scalar auto p) {
  TINYTENSOR_AS_ONE_OP(dist, input, other, p);
  return linalg::vector_norm(input - other, p);
}

/// The same with the 2-norm.
template <FloatingOperand A, OperandLike<A> B>
auto dist(const A& input, const B& other) {
  return dist(input, other, 2);
}

/// The options of `pairwise_distance`.
struct PairwiseDistanceOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The order of the norm.
  double p = 2;
  /// Added to each difference.
  double eps = 1e-6;
  /// Keeps the last dimension, with size 1.
  bool keepdim = false;
};

/// The norm of `x1 - x2 + eps` along the last dimension.
template <FloatingOperand A, OperandLike<A> B>
auto pairwise_distance(const A& x1, const B& x2, const PairwiseDistanceOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(pairwise_distance, x1, x2, options);
  return linalg::vector_norm(x1 - x2 + options.eps, options.p, -1, options.keepdim);
}

/// The options of `cdist`.
struct CdistOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The order of the norm. It must not be negative.
  double p = 2;
  /// Whether the 2-norm comes from a matrix product, which is faster, but inexact for close points:
  /// "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist", or by default with over 25 rows.
  std::string compute_mode = "use_mm_for_euclid_dist_if_necessary";
};

/// The distance from each row of `x1`, [..., P, M], to each of `x2`, [..., R, M], as [..., P, R].
/// Unless it uses a matrix product, it holds all P * R * M differences in memory.
template <FloatingOperand A, OperandLike<A> B>
auto cdist(const A& x1, const B& x2, const CdistOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(cdist, x1, x2, options);
  detail::check(x1.dim() >= 2 && x2.dim() >= 2 && x1.size(-1) == x2.size(-1), "cdist: ", x1.shape(),
                " and ", x2.shape(), " must be matrices with equally many columns");
  detail::check(options.p >= 0, "cdist: p is ", options.p, ", but must not be negative");
  const bool always = options.compute_mode == "use_mm_for_euclid_dist";
  const bool if_large = options.compute_mode == "use_mm_for_euclid_dist_if_necessary";
  detail::check(always || if_large || options.compute_mode == "donot_use_mm_for_euclid_dist",
                "cdist: \"", options.compute_mode, "\" is not a compute_mode");
  const bool large = x1.size(-2) > 25 || x2.size(-2) > 25;
  const bool empty = x1.numel() == 0 || x2.numel() == 0;
  if (options.p != 2 || empty || !(always || (if_large && large))) {
    return linalg::vector_norm(unsqueeze(x1, -2) - unsqueeze(x2, -3), options.p, -1);
  }
  const B columns = transpose(x2, -2, -1);
  const auto squares =
      matmul(x1 * -2, columns) + sum(x1 * x1, -1, true) + sum(columns * columns, -2, true);
  // Rounding can make a square negative, and at zero the root has no finite gradient.
  return sqrt(where(squares <= 0, 0, squares));
}

/// The options of `cosine_embedding_loss`.
struct CosineEmbeddingLossOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The cosine below which a pair that should differ costs nothing.
  double margin = 0;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// For each pair of rows, `1 - cosine` where the target is 1, and `max(0, cosine - margin)` where
/// it is -1. The inputs are [N, D] and the target [N], or they are [D] and it has no dimensions.
template <FloatingOperand A, OperandLike<A> B, NumericOperand Target>
auto cosine_embedding_loss(const A& input1, const B& input2, const Target& target,
                           const CosineEmbeddingLossOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(cosine_embedding_loss, input1, input2, target, options);
  const detail::LossReduction reduction("cosine_embedding_loss", options.reduction);
  detail::check(
      target.dim() <= 1 && input1.dim() == target.dim() + 1 && input2.dim() == input1.dim(),
      "cosine_embedding_loss: inputs ", input1.shape(), " and ", input2.shape(), " and target ",
      target.shape(), " must be [N, D] and [N], or [D] and []");
  // PyTorch adds 1e-12 to each sum of squares, as one more element of 1e-6 does.
  const auto unit = [](const auto& x) {
    return x / linalg::vector_norm(pad(x, {0, 1}, {.value = 1e-6}), 2, -1, true);
  };
  const auto cosine = sum(unit(input1) * unit(input2), -1);
  const auto unlike = where(target == -1, clamp(cosine - options.margin, 0), 0);
  return reduction.reduce(where(target == 1, 1 - cosine, unlike));
}

/// The options of `triplet_margin_loss`.
struct TripletMarginLossOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How much farther than the positive the negative should be. It must be above 0.
  double margin = 1;
  /// The order of the norm.
  double p = 2;
  /// Added to each difference.
  double eps = 1e-6;
  /// Measures the negative from the positive, where that is closer to it than the anchor is.
  bool swap = false;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// `max(0, distance(anchor, positive) - distance(anchor, negative) + margin)` for each row.
template <FloatingOperand A, OperandLike<A> P, OperandLike<A> N>
auto triplet_margin_loss(const A& anchor, const P& positive, const N& negative,
                         const TripletMarginLossOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(triplet_margin_loss, anchor, positive, negative, options);
  const detail::LossReduction reduction("triplet_margin_loss", options.reduction);
  detail::check(options.margin > 0, "triplet_margin_loss: margin ", options.margin,
                " must be positive");
  detail::check(anchor.dim() == positive.dim() && anchor.dim() == negative.dim(),
                "triplet_margin_loss: anchor ", anchor.shape(), ", positive ", positive.shape(),
                " and negative ", negative.shape(), " must have the same rank");
  const PairwiseDistanceOptions measure{.p = options.p, .eps = options.eps};
  const auto reach = options.margin + pairwise_distance(anchor, positive, measure);
  const auto apart = pairwise_distance(anchor, negative, measure);
  const auto gap = options.swap
                       ? reach - minimum(apart, pairwise_distance(positive, negative, measure))
                       : reach - apart;
  return reduction.reduce(clamp(gap, 0));
}

}  // namespace tinytensor
