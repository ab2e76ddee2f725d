// Losses over class labels.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/ops/pointwise_loss.hpp"
#include "tinytensor/ops/softmax.hpp"

namespace tinytensor {

/// The options of `nll_loss`.
template <Floating T = float>
struct NllLossOptions {
  /// One for each class, or undefined.
  Tensor<T> weight{};
  /// Targets with this label add nothing to the loss, and do not count in its mean.
  std::int64_t ignore_index = -100;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// The options of `cross_entropy`.
template <Floating T = float>
struct CrossEntropyOptions {
  /// One for each class, or undefined.
  Tensor<T> weight{};
  /// Targets with this label add nothing to the loss, and do not count in its mean.
  std::int64_t ignore_index = -100;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
  /// The share of the target, from 0 to 1, that is spread evenly over all classes.
  double label_smoothing = 0;
};

namespace detail {

/// nll_loss, and cross_entropy, which first takes log_softmax.
template <class T>
struct LabelLoss {
  static constexpr std::size_t required = 2;
  OpType type;
  Index ignore_index;
  LossReduction reduction;
  double smoothing;
  bool weighted;
  Tensor<T> log_probabilities{};
  Tensor<T> divisor{};

  [[nodiscard]] bool from_logits() const { return type == OpType::cross_entropy; }
  static int class_dim(const Shape& shape) { return shape.rank() > 1 ? 1 : 0; }

  [[nodiscard]] std::string torch() const {
    return text("F.", to_string(type), "({0}, {1}", weighted ? ", weight={2}" : "",
                keyword("ignore_index", ignore_index, -100), reduction.spell(),
                keyword("label_smoothing", smoothing, 0), ')');
  }

  void check_shapes(const Shape& shape, const Shape& labels, const Tensor<T>& weight) const {
    const std::string_view op = to_string(type);
    check(!shape.empty(), op, ": the input needs a dimension of classes");
    const Shape expected = erased(shape, class_dim(shape));
    check(labels == expected, op, ": input ", shape, " needs labels of shape ", expected, ", not ",
          labels);
    check(!weight.defined() || weight.shape() == Shape{shape[class_dim(shape)]}, op, ": weight ",
          raw(weight).shape, " must have one element for each class of input ", shape);
    check(smoothing >= 0 && smoothing <= 1, op, ": label_smoothing ", smoothing,
          " must be between 0 and 1");
  }

  /// The labels and the weight are row-major.
  [[nodiscard]] kernel::Labelled<T> rows(const Tensor<Index>& labels,
                                         const Tensor<T>& weight) const {
    const Shape& shape = raw(log_probabilities).shape;
    return {to_string(type), log_probabilities.data(), labels.data(), weight.data(),
            labels.numel(),  shape[class_dim(shape)],  ignore_index,  static_cast<T>(smoothing)};
  }

  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& labels, const Tensor<T>& weight) {
    const Shape& shape = raw(x).shape;
    check_shapes(shape, labels.shape(), weight);
    log_probabilities = from_logits()
                            ? softmax_along(x, class_dim(shape), true)
                            : with_strides(x, strides_with_innermost(shape, class_dim(shape)));
    divisor = empty<T>({}, x.device());
    Tensor<T> loss = empty<T>(reduction.is_none() ? labels.shape() : Shape{}, x.device());
    launch(x.device(),
           kernel::LabelLoss<T>{rows(row_major(labels), row_major(weight)), loss.mutable_data(),
                                divisor.mutable_data(), reduction.is_none(), reduction.is_mean()});
    return loss;
  }

  [[nodiscard]] TINYTENSOR_NOINLINE Tensor<T> gradient(const Backward<T>& op,
                                                       const Tensor<T>& upstream,
                                                       bool of_logits) const {
    const Shape& shape = op.shape(0);
    Tensor<T> out =
        empty_strided<T>(shape, strides_with_innermost(shape, class_dim(shape)), upstream.device());
    launch(out.device(),
           kernel::LabelLossGradient<T>{
               rows(row_major(op.indices(1).value()), row_major(value_of(op.input(2)))),
               out.mutable_data(), row_major(upstream).data(), divisor.data(), reduction.is_none(),
               of_logits});
    return out;
  }

  void backward(Backward<T>& op) const {
    if (!grad_mode()) return op.give_fused(0, gradient(op, op.grad.value(), from_logits()));
    // The loss is linear in the log-probabilities, so its slopes there are constants.
    const int dim = class_dim(op.shape(0));
    const Variable<T> slopes =
        Variable<T>(gradient(op, ones_like(op.grad.value()), false)) *
        reshape(op.grad, reduction.is_none() ? replaced(op.shape(0), dim, 1) : Shape{});
    op.give(0,
            from_logits() ? slopes - softmax(op.input(0), dim) * sum(slopes, dim, true) : slopes);
  }
};

}  // namespace detail

/// Minus the log-probability of each label. `input` is [C], [N, C] or [N, C, ...], and `labels`
/// has that shape without C.
template <FloatingOperand X, OperandOf<std::int64_t> Labels>
auto nll_loss(const X& input, const Labels& labels,
              const NllLossOptions<detail::ElementOf<X>>& options = {}) {
  return detail::apply(detail::LabelLoss<detail::ElementOf<X>>{OpType::nll_loss,
                                                               options.ignore_index,
                                                               {"nll_loss", options.reduction},
                                                               0,
                                                               options.weight.defined()},
                       input, labels, options.weight);
}

/// `nll_loss` of the `log_softmax` of logits, in one op.
template <FloatingOperand X, OperandOf<std::int64_t> Labels>
auto cross_entropy(const X& input, const Labels& labels,
                   const CrossEntropyOptions<detail::ElementOf<X>>& options = {}) {
  return detail::apply(detail::LabelLoss<detail::ElementOf<X>>{OpType::cross_entropy,
                                                               options.ignore_index,
                                                               {"cross_entropy", options.reduction},
                                                               options.label_smoothing,
                                                               options.weight.defined()},
                       input, labels, options.weight);
}

}  // namespace tinytensor
