// Losses whose targets say on which side of a margin each input should lie.
#pragma once

#include <string>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/loss_reduction.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/pointwise_loss.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/loss.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// The options of `margin_ranking_loss`.
struct MarginRankingLossOptions {
  /// How far ahead the higher input must be.
  double margin = 0;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// `max(0, margin - target * (input1 - input2))`. A target of 1 asks for `input1` to be higher, and
/// -1 for `input2`.
template <FloatingOperand A, OperandLike<A> B, NumericOperand Target>
auto margin_ranking_loss(const A& input1, const B& input2, const Target& target,
                         const MarginRankingLossOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(margin_ranking_loss, input1, input2, target, options);
  const detail::LossReduction reduction("margin_ranking_loss", options.reduction);
  detail::check(input1.dim() == input2.dim() && input1.dim() == target.dim(),
                "margin_ranking_loss: inputs ", input1.shape(), " and ", input2.shape(),
                " and target ", target.shape(), " must have the same number of dimensions");
  const auto lead = cast<ElementOf<A>>(target) * (input1 - input2);
  return reduction.reduce(clamp(options.margin - lead, 0));
}

/// The options of `hinge_embedding_loss`.
struct HingeEmbeddingLossOptions {
  /// The distance beyond which an unlike pair costs nothing.
  double margin = 1;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// `input` where the target is 1, and `max(0, margin - input)` where it is -1.
template <FloatingOperand X, NumericOperand Target>
auto hinge_embedding_loss(const X& input, const Target& target,
                          const HingeEmbeddingLossOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(hinge_embedding_loss, input, target, options);
  const detail::LossReduction reduction("hinge_embedding_loss", options.reduction);
  return reduction.reduce(where(target != 1, clamp(options.margin - input, 0), 0) +
                          where(target != -1, input, 0));
}

/// `log(1 + exp(-target * input))`, for targets of 1 and -1. The shapes must be equal.
template <FloatingOperand X, NumericOperand Target>
auto soft_margin_loss(const X& input, const Target& target, const LossOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(soft_margin_loss, input, target, options);
  const detail::LossReduction reduction("soft_margin_loss", options.reduction);
  detail::check_target_shape("soft_margin_loss", input.shape(), target.shape());
  return reduction.reduce(log1p(exp(-input * cast<ElementOf<X>>(target))));
}

}  // namespace tinytensor
