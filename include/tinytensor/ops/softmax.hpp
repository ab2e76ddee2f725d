// Softmax and its logarithm.
#pragma once

#include <string>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {
namespace detail {

struct Softmax {
  static constexpr OpType type = OpType::softmax;
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  /// The rule for when its result is to be differentiated.
  template <class T>
  void give_with_ops(Backward<T>& op) const;
};

struct LogSoftmax {
  static constexpr OpType type = OpType::log_softmax;
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// `log_softmax` of the first input of `op`, which saved that result. The input may be dropped.
template <Floating T>
TINYTENSOR_COLD Variable<T> saved_log_softmax(const Node& op, int dim, const RawTensor& saved);

}  // namespace detail

/// Probabilities along `dim`, computed without overflow.
template <FloatingOperand X>
X softmax(const X& input, Integer dim) {
  return detail::apply(detail::Softmax{dim}, input);
}

/// The logarithm of `softmax`, computed without overflow or underflow.
template <FloatingOperand X>
X log_softmax(const X& input, Integer dim) {
  return detail::apply(detail::LogSoftmax{dim}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/softmax.ipp"
#endif
