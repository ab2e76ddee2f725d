// Batch norm, and its running statistics.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "tinytensor/ops/in_place.hpp"
#include "tinytensor/ops/norm.hpp"
#include "tinytensor/ops/softmax.hpp"

namespace tinytensor {

/// The options of `batch_norm`.
struct BatchNormOptions {
  /// Normalises by the batch's statistics, and updates the running ones.
  bool training = false;
  /// The batch's share in the new running statistics.
  double momentum = 0.1;
  /// Added to the variance before its square root is taken.
  double eps = 1e-5;
};

namespace detail {

/// Operands 1 and 2 are copies of the running statistics, so later steps cannot change the record.
template <class T>
struct BatchNorm {
  static constexpr OpType type = OpType::batch_norm;
  static constexpr std::size_t required = 1;
  BatchNormOptions options;
  /// The caller's statistics. `forward` lets go of them, so that a replay cannot write there.
  Tensor<T> running_mean;
  Tensor<T> running_var;
  NormStatistics<T> statistics{};
  Tensor<T> mean_after{};
  Tensor<T> variance_after{};

  [[nodiscard]] std::string torch() const {
    return text("F.batch_norm({0}, {1}, {2}, {3}, {4}",
                keyword("training", options.training, false),
                keyword("momentum", options.momentum, 0.1), keyword("eps", options.eps, 1e-5), ')');
  }

  [[nodiscard]] List<Effect> effects() const {
    List<Effect> found;
    if (!mean_after.defined()) return found;
    found.push_back({1, raw(mean_after)});
    found.push_back({2, raw(variance_after)});
    return found;
  }

  static Tensor<T> by_channel(const Tensor<T>& x) {
    return with_strides(x, strides_with_innermost(x.shape(), 1));
  }

  void check_inputs(const Shape& shape, const Tensor<T>& mean, const Tensor<T>& variance,
                    const Tensor<T>& weight, const Tensor<T>& bias) const {
    check(shape.rank() >= 2, "batch_norm: input ", shape, " must be [batch, channels, ...]");
    check(mean.defined() == variance.defined() && (mean.defined() || options.training),
          "batch_norm: it needs running_mean and running_var, or in training neither");
    check_optional("batch_norm", "running_mean", raw(mean), {shape[1]}, shape);
    check_optional("batch_norm", "running_var", raw(variance), {shape[1]}, shape);
    check_optional("batch_norm", "weight", raw(weight), {shape[1]}, shape);
    check_optional("batch_norm", "bias", raw(bias), {shape[1]}, shape);
    check(options.eps > 0 || (options.eps == 0 && !options.training), "batch_norm: eps ",
          options.eps, " must be positive");
    check(!options.training || erased(shape, 1).numel() != 1, "batch_norm: input ", shape,
          " has one value for each channel, and training needs more");
  }

  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& mean, const Tensor<T>& variance,
                    const Tensor<T>& weight, const Tensor<T>& bias) {
    const Shape& shape = raw(x).shape;
    check_inputs(shape, mean, variance, weight, bias);
    const auto statistic = [&](const Tensor<T>& given) {
      return options.training ? empty<T>({shape[1]}, x.device()) : given.clone();
    };
    statistics = {erased(shape, 1).numel(), shape[1], statistic(mean),
                  empty<T>({shape[1]}, x.device())};
    const Tensor<T> used_variance = statistic(variance);
    const Tensor<T> in = by_channel(x);
    Tensor<T> out = empty_like(in);
    const auto count = static_cast<double>(statistics.rows);
    launch(x.device(), kernel::ColumnNorm<T>{statistics.forward(out, in, row_major(weight),
                                                                row_major(bias), options.eps),
                                             used_variance.mutable_data(), options.training,
                                             options.momentum * count / (count - 1)});
    update(mean, variance, used_variance);
    return out;
  }

  /// `added` is the batch's share of the new running variance.
  void update(const Tensor<T>& mean, const Tensor<T>& variance, const Tensor<T>& added) {
    const Tensor<T> mean_target = std::exchange(running_mean, {});
    const Tensor<T> variance_target = std::exchange(running_var, {});
    mean_after = variance_after = {};
    if (!options.training || !mean.defined() || statistics.rows == 0) return;
    const double kept = 1 - options.momentum;
    mean_after = mean * kept + statistics.mean * options.momentum;
    variance_after = variance * kept + added;
    if (!mean_target.defined()) return;
    check_writable("batch_norm", raw(mean_target));
    check_writable("batch_norm", raw(variance_target));
    write_in_place(mean_target, mean_after);
    write_in_place(variance_target, variance_after);
  }

  void backward(Backward<T>& op) const {
    const Shape& shape = op.shape(0);
    const NormRule<T> rule{
        op, 3, {shape[0], shape[1], part(shape, 2, shape.rank()).numel()}, {0, 2}, {shape[1], 1}};
    if (statistics.rows == 0) return give_zeros(op);
    if (grad_mode())
      return options.training ? rule.give_with_ops(statistics.scale, options.eps, true)
                              : frozen(rule);
    const Tensor<T> x = by_channel(op.input(0).value());
    const RawTensor* const spare = op.spare_grad();
    const bool fits = spare != nullptr && same_layout(shape, spare->strides, raw(x).strides);
    const NormGradients<T> gradients = rule.allocate(x, fits ? spare : nullptr);
    launch(x.device(),
           kernel::ColumnNormGradient<T>{statistics.backward(gradients, by_channel(op.grad.value()),
                                                             x, row_major(value_of(op.input(3)))),
                                         options.training});
    rule.give_fused(gradients);
  }

  /// An empty batch has no statistics.
  static void give_zeros(Backward<T>& op) {
    for (const std::size_t operand : {0U, 3U, 4U}) {
      if (!op.needs(operand)) continue;
      op.give(operand, Variable<T>(zeros<T>(op.shape(operand), op.device(operand))));
    }
  }

  /// The rule with ops, where the statistics are constants.
  void frozen(const NormRule<T>& rule) const {
    const Tensor<T> scale = reshaped(statistics.scale, rule.affine);
    const Variable<T> x = in_shape(rule.op.input(0), rule.shape);
    const Variable<T> grad =
        rule.through_affine((x - reshaped(statistics.mean, rule.affine)) * scale);
    if (rule.op.needs(0)) rule.op.give(0, in_shape(grad * scale, rule.op.shape(0)));
  }
};

}  // namespace detail

/// Normalises each channel of [N, C, ...] by the running statistics. In training it uses the
/// batch's own, and moves the running ones towards them in place. `{}` leaves a tensor out.
/// The result lies with the channels innermost.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<detail::ElementOf<X>>,
          OperandLike<X> Bias = Tensor<detail::ElementOf<X>>>
auto batch_norm(const X& input, const Tensor<detail::ElementOf<X>>& running_mean,
                const Tensor<detail::ElementOf<X>>& running_var, const Weight& weight = {},
                const Bias& bias = {}, const BatchNormOptions& options = {}) {
  const auto copy = [](const auto& tensor) { return tensor.defined() ? tensor.clone() : tensor; };
  return detail::apply(detail::BatchNorm<detail::ElementOf<X>>{options, running_mean, running_var},
                       input, copy(running_mean), copy(running_var), weight, bias);
}

}  // namespace tinytensor
