// Defines what batch_norm.hpp declares.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/batch_norm.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/reduction.hpp"
#include "tinytensor/ops/support/broadcast.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/norm.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

template <class T>
Tensor<T> by_channel(const Tensor<T>& x) {
  return with_strides(x, strides_with_innermost(x.shape(), 1));
}

/// An empty batch has no statistics.
template <class T>
TINYTENSOR_COLD void give_for_empty_batch(Backward<T>& op) {
  for (const std::size_t operand : {0U, 3U, 4U}) {
    if (!op.needs(operand)) continue;
    op.give(operand, Variable<T>(zeros<T>(op.shape(operand), op.device(operand))));
  }
}

/// The rule with ops, where the statistics are constants.
template <class T>
TINYTENSOR_COLD void give_with_constant_statistics(const NormRule<T>& rule,
                                                   const NormStatistics& statistics) {
  const Tensor<T> scale = reshaped(typed<T>(statistics.scale), rule.affine);
  const Variable<T> x = in_shape(rule.op.input(0), rule.shape);
  const Variable<T> grad =
      rule.through_affine((x - reshaped(typed<T>(statistics.mean), rule.affine)) * scale);
  if (rule.op.needs(0)) rule.op.give(0, in_shape(grad * scale, rule.op.shape(0)));
}

TINYTENSOR_DEFINE_COLD std::string BatchNorm::torch() const {
  return text("F.batch_norm({0}, {1}, {2}, {3}, {4}", keyword("training", options.training, false),
              keyword("momentum", options.momentum, 0.1), keyword("eps", options.eps, 1e-5), ')');
}

TINYTENSOR_DEFINE List<Effect> BatchNorm::effects() const {
  List<Effect> found;
  if (!mean_after.defined()) return found;
  found.push_back({1, mean_after, "running_mean"});
  found.push_back({2, variance_after, "running_var"});
  return found;
}

TINYTENSOR_DEFINE void BatchNorm::check_inputs(const Shape& shape, const RawTensor& mean,
                                               const RawTensor& variance, const RawTensor& weight,
                                               const RawTensor& bias) const {
  check(shape.rank() >= 2, "batch_norm: input ", shape, " must be [batch, channels, ...]");
  check(mean.defined() == variance.defined() && (mean.defined() || options.training),
        "batch_norm: it needs running_mean and running_var, or in training neither");
  check_optional("batch_norm", "running_mean", mean, {shape[1]}, shape);
  check_optional("batch_norm", "running_var", variance, {shape[1]}, shape);
  check_optional("batch_norm", "weight", weight, {shape[1]}, shape);
  check_optional("batch_norm", "bias", bias, {shape[1]}, shape);
  check(options.eps > 0 || (options.eps == 0 && !options.training), "batch_norm: eps ", options.eps,
        " must be positive");
  check(!options.training || erased(shape, 1).numel() != 1, "batch_norm: input ", shape,
        " has one value for each channel, and training needs more");
}

template <Floating T>
Tensor<T> BatchNorm::forward(const Tensor<T>& x, const Tensor<T>& mean, const Tensor<T>& variance,
                             const Tensor<T>& weight, const Tensor<T>& bias) {
  const Shape& shape = raw(x).shape;
  check_inputs(shape, raw(mean), raw(variance), raw(weight), raw(bias));
  const auto statistic = [&](const Tensor<T>& given) {
    return options.training ? empty<T>({shape[1]}, x.device()) : given.clone();
  };
  statistics = {erased(shape, 1).numel(), shape[1], raw(statistic(mean)),
                raw(empty<T>({shape[1]}, x.device()))};
  const Tensor<T> used_variance = statistic(variance);
  const Tensor<T> in = by_channel(x);
  Tensor<T> out = empty_like(in);
  const auto count = static_cast<double>(statistics.rows);
  launch(x.device(), kernel::ColumnNorm<T>{norm_job(statistics, out, in, row_major(weight),
                                                    row_major(bias), options.eps),
                                           used_variance.mutable_data(), options.training,
                                           options.momentum * count / (count - 1)});
  update(mean, variance, used_variance);
  return out;
}

template <class T>
void BatchNorm::update(const Tensor<T>& mean, const Tensor<T>& variance, const Tensor<T>& added) {
  const Tensor<T> mean_target = typed<T>(std::exchange(running_mean, {}));
  const Tensor<T> variance_target = typed<T>(std::exchange(running_var, {}));
  mean_after = variance_after = {};
  if (!options.training || !mean.defined() || statistics.rows == 0) return;
  check_writable("batch_norm", raw(mean_target));
  check_writable("batch_norm", raw(variance_target));
  const Tensor<T> new_mean = empty<T>(mean.shape(), mean.device());
  const Tensor<T> new_variance = empty<T>(mean.shape(), mean.device());
  // The kernel also writes the caller's statistics, unless they have gaps or are narrow.
  const DType dtype = raw(mean_target).dtype;
  const bool direct =
      mean_target.is_contiguous() && variance_target.is_contiguous() && !is_narrow(dtype);
  launch(mean.device(),
         kernel::RunningStatistics<T>{
             statistics.columns, static_cast<T>(1 - options.momentum),
             static_cast<T>(options.momentum), row_major(mean).data(), row_major(variance).data(),
             elements<T>(statistics.mean), added.data(), new_mean.mutable_data(),
             new_variance.mutable_data(), direct ? mean_target.mutable_data() : nullptr,
             direct ? variance_target.mutable_data() : nullptr});
  mean_after = raw(new_mean);
  variance_after = raw(new_variance);
  if (direct) return;
  write_in_place(raw(mean_target), is_narrow(dtype) ? converted(mean_after, dtype) : mean_after);
  write_in_place(raw(variance_target),
                 is_narrow(dtype) ? converted(variance_after, dtype) : variance_after);
}

TINYTENSOR_DEFINE void BatchNorm::reads(Reads& op) {
  op.saved(statistics.mean, statistics.scale);
  if (statistics.rows == 0) return;
  op.input(0);
  op.input(3);
}

template <Floating T>
void BatchNorm::backward(Backward<T>& op) const {
  const Shape& shape = op.shape(0);
  const NormRule<T> rule{
      op, 3, {shape[0], shape[1], part(shape, 2, shape.rank()).numel()}, {0, 2}, {shape[1], 1}};
  if (statistics.rows == 0) return give_for_empty_batch(op);
  if (grad_mode()) {
    return options.training ? rule.give_with_ops(statistics.scale, options.eps, true)
                            : give_with_constant_statistics(rule, statistics);
  }
  const Tensor<T> x = by_channel(op.input(0).value());
  const RawTensor* const reusable = op.reusable_grad();
  const bool fits = reusable != nullptr && same_layout(shape, reusable->strides, raw(x).strides);
  const NormGradients<T> gradients = rule.allocate(x, fits ? reusable : nullptr);
  launch(x.device(), kernel::ColumnNormGradient<T>{
                         norm_gradient_job(statistics, gradients, by_channel(op.grad.value()), x,
                                           row_major(value_of(op.input(3)))),
                         options.training});
  rule.give_fused(gradients);
}

TINYTENSOR_COMPILE_OP(BatchNorm);

}  // namespace tinytensor::detail
