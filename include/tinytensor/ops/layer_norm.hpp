// The norms that measure within each sample: layer, RMS and group norm.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "tinytensor/ops/norm.hpp"

namespace tinytensor {

/// For `layer_norm` and `group_norm`.
struct NormOptions {
  /// Added to the variance before its square root is taken.
  double eps = 1e-5;
};

/// The options of `rms_norm`.
struct RMSNormOptions {
  /// By default, the machine epsilon of the element type.
  std::optional<double> eps = {};
};

namespace detail {

/// Standardises the rows of `x`, seen as a matrix.
template <class T>
Tensor<T> normalize_rows(NormStatistics<T>& statistics, const Tensor<T>& x, const Tensor<T>& weight,
                         const Tensor<T>& bias, double eps, bool centered) {
  statistics.mean = empty<T>({statistics.rows}, x.device());
  statistics.scale = empty<T>({statistics.rows}, x.device());
  Tensor<T> out = empty<T>(x.shape(), x.device());
  launch(x.device(), kernel::RowNorm<T>{statistics.forward(out, row_major(x), row_major(weight),
                                                           row_major(bias), eps),
                                        centered});
  return out;
}

/// layer_norm, and rms_norm, which has no bias and does not subtract the mean.
template <class T>
struct LayerNorm {
  static constexpr std::size_t required = 1;
  OpType type;
  Shape normalized_shape;
  double eps;
  NormStatistics<T> statistics{};

  [[nodiscard]] bool centered() const { return type == OpType::layer_norm; }

  [[nodiscard]] std::string torch() const {
    return text("F.", to_string(type), "({0}, ", normalized_shape, ", {1}",
                centered() ? ", {2}" + keyword("eps", eps, 1e-5) : ", eps=" + literal(eps), ')');
  }

  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) {
    const std::string_view op = to_string(type);
    const Shape& shape = raw(x).shape;
    const int leading = shape.rank() - normalized_shape.rank();
    check(!normalized_shape.empty(), op, ": normalized_shape needs a dimension");
    check(leading >= 0 && part(shape, leading, shape.rank()) == normalized_shape, op, ": input ",
          shape, " must end in normalized_shape ", normalized_shape);
    check_optional(op, "weight", raw(weight), normalized_shape, shape);
    check_optional(op, "bias", raw(bias), normalized_shape, shape);
    statistics = {part(shape, 0, leading).numel(), normalized_shape.numel()};
    return normalize_rows(statistics, x, weight, bias, eps, centered());
  }

  void backward(Backward<T>& op) const {
    const NormRule<T> rule{op, 1, {statistics.rows, statistics.columns}, 1, {statistics.columns}};
    if (grad_mode()) return rule.give_with_ops(statistics.scale, eps, centered());
    const Tensor<T> x = row_major(op.input(0).value());
    const NormGradients<T> gradients = rule.allocate(x);
    launch(x.device(),
           kernel::RowNormGradient<T>{statistics.backward(gradients, row_major(op.grad.value()), x,
                                                          row_major(value_of(op.input(1)))),
                                      centered()});
    rule.give_fused(gradients);
  }
};

template <class T>
struct GroupNorm {
  static constexpr OpType type = OpType::group_norm;
  static constexpr std::size_t required = 1;
  Index groups;
  double eps;
  NormStatistics<T> statistics{};
  Tensor<T> standardized{};

  [[nodiscard]] std::string torch() const {
    return text("F.group_norm({0}, ", groups, ", {1}, {2}", keyword("eps", eps, 1e-5), ')');
  }

  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) {
    const Shape& shape = raw(x).shape;
    check(shape.rank() >= 2, "group_norm: input ", shape, " must be [batch, channels, ...]");
    check(groups > 0 && shape[1] % groups == 0, "group_norm: ", groups,
          " groups do not divide the ", shape[1], " channels of input ", shape);
    check_optional("group_norm", "weight", raw(weight), {shape[1]}, shape);
    check_optional("group_norm", "bias", raw(bias), {shape[1]}, shape);
    statistics = {shape[0] * groups, part(shape, 1, shape.rank()).numel() / groups};
    standardized = normalize_rows(statistics, x, {}, {}, eps, true);
    const Shape channels = replaced(filled(shape.rank() - 1, 1), 0, shape[1]);
    Tensor<T> out = with_strides(standardized, dense_strides_like(shape, x.strides()));
    if (weight.defined()) out = out * reshaped(weight, channels);
    return bias.defined() ? out + reshaped(bias, channels) : out;
  }

  void backward(Backward<T>& op) const {
    const Shape& shape = op.shape(0);
    const Index members = shape[1] / groups;
    const NormRule<T> rule{op,
                           1,
                           {shape[0], groups, members, part(shape, 2, shape.rank()).numel()},
                           {2, 3},
                           {groups, members, 1}};
    if (grad_mode()) return rule.give_with_ops(statistics.scale, eps, true);
    const Tensor<T> x = row_major(op.input(0).value());
    const Tensor<T> grad = rule.through_affine(reshaped(standardized, rule.shape)).value();
    if (!op.needs(0)) return;
    const Tensor<T> out = empty_like(x);
    launch(x.device(), kernel::RowNormGradient<T>{
                           statistics.backward({out, {}, {}}, row_major(grad), x, {}), true});
    op.give_fused(0, out);
  }
};

}  // namespace detail

/// Gives the last dimensions, whose sizes are `normalized_shape`, mean 0 and variance 1, and then
/// applies a weight and a bias of that shape. `{}` leaves either out.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<detail::ElementOf<X>>,
          OperandLike<X> Bias = Tensor<detail::ElementOf<X>>>
auto layer_norm(const X& input, const Dims& normalized_shape, const Weight& weight = {},
                const Bias& bias = {}, const NormOptions& options = {}) {
  using Op = detail::LayerNorm<detail::ElementOf<X>>;
  return detail::apply(Op{OpType::layer_norm, normalized_shape, options.eps}, input, weight, bias);
}

/// Divides by the root mean square of the last dimensions, and then applies a weight.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<detail::ElementOf<X>>>
auto rms_norm(const X& input, const Dims& normalized_shape, const Weight& weight = {},
              const RMSNormOptions& options = {}) {
  using T = detail::ElementOf<X>;
  const double eps = options.eps.value_or(std::numeric_limits<T>::epsilon());
  return detail::apply(detail::LayerNorm<T>{OpType::rms_norm, normalized_shape, eps}, input, weight,
                       Tensor<T>());
}

/// Gives each group of channels of each [C, ...] sample mean 0 and variance 1, and then applies a
/// weight and a bias for each channel.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<detail::ElementOf<X>>,
          OperandLike<X> Bias = Tensor<detail::ElementOf<X>>>
auto group_norm(const X& input, Integer num_groups, const Weight& weight = {},
                const Bias& bias = {}, const NormOptions& options = {}) {
  return detail::apply(detail::GroupNorm<detail::ElementOf<X>>{num_groups, options.eps}, input,
                       weight, bias);
}

}  // namespace tinytensor
