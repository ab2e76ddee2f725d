// Matrix products.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {
namespace detail {

struct Matmul {
  static constexpr OpType type = OpType::matmul;
  static constexpr OpTraits traits{.product = true, .sums = Sums::always};
  static constexpr std::string_view torch = "{0} @ {1}";

  template <Floating T>
  static Tensor<T> forward(const Tensor<T>& a, const Tensor<T>& b);
  static void reads(Reads& op);
  template <Floating T>
  static void backward(Backward<T>& op);
};

struct Linear {
  static constexpr OpType type = OpType::linear;
  static constexpr OpTraits traits{.product = true, .sums = Sums::always};
  static constexpr std::size_t required = 2;
  bool has_bias;

  [[nodiscard]] std::string torch() const;
  /// `linear` calls this too, since there the message can give the weight's name.
  static void check_features(const AnyOperand& x, const AnyOperand& weight);
  template <Floating T>
  static Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias);
  static void reads(Reads& op);
  template <Floating T>
  static void backward(Backward<T>& op);

 private:
  /// The rule for when its result is to be differentiated.
  template <class T>
  static void give_with_ops(Backward<T>& op);
};

}  // namespace detail

/// The matrix product, by PyTorch's rules for vectors and for broadcasting batches.
template <FloatingOperand A, OperandLike<A> B>
auto matmul(const A& a, const B& b) {
  return detail::apply(detail::Matmul{}, a, b);
}

/// `input weight^T + bias`, over the last dimension. An undefined bias is no bias.
template <FloatingOperand X, OperandLike<X> Weight, OperandLike<X> Bias = Tensor<ElementOf<X>>>
auto linear(const X& input, const Weight& weight, const Bias& bias = {}) {
  detail::Linear::check_features(input, weight);
  return detail::apply(detail::Linear{bias.defined()}, input, weight, bias);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/matmul.ipp"
#endif
