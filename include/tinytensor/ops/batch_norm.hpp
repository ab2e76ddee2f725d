// Batch norm, and its running statistics.
#pragma once

#include <cstddef>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/ops/norm_statistics.hpp"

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
struct BatchNorm {
  static constexpr OpType type = OpType::batch_norm;
  static constexpr std::size_t required = 1;
  BatchNormOptions options;
  /// The caller's statistics. `forward` lets go of them, so that a replay cannot write there.
  RawTensor running_mean{};
  RawTensor running_var{};
  NormStatistics statistics{};
  RawTensor mean_after{};
  RawTensor variance_after{};

  [[nodiscard]] std::string torch() const;
  [[nodiscard]] List<Effect> effects() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& mean, const Tensor<T>& variance,
                    const Tensor<T>& weight, const Tensor<T>& bias);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  void check_inputs(const Shape& shape, const RawTensor& mean, const RawTensor& variance,
                    const RawTensor& weight, const RawTensor& bias) const;
  /// `added` is the batch's share of the new running variance.
  template <class T>
  void update(const Tensor<T>& mean, const Tensor<T>& variance, const Tensor<T>& added);
};

}  // namespace detail

/// Normalises each channel of [N, C, ...] by the running statistics. In training it uses the
/// batch's own, and moves the running ones towards them in place. `{}` leaves a tensor out.
/// The result lies with the channels innermost.
template <FloatingOperand X, OperandLike<X> Weight = Tensor<ElementOf<X>>,
          OperandLike<X> Bias = Tensor<ElementOf<X>>>
auto batch_norm(const X& input, const Tensor<ElementOf<X>>& running_mean,
                const Tensor<ElementOf<X>>& running_var, const Weight& weight = {},
                const Bias& bias = {}, const BatchNormOptions& options = {}) {
  const auto copy = [](const auto& tensor) { return tensor.defined() ? tensor.clone() : tensor; };
  return detail::apply(
      detail::BatchNorm{options, detail::raw(running_mean), detail::raw(running_var)}, input,
      copy(running_mean), copy(running_var), weight, bias);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/batch_norm.ipp"
#endif
