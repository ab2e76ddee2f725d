// One direction of one recurrent layer, as one op. Only the layers of nn/ use it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/step_order.hpp"

namespace tinytensor::detail {

/// Runs a cell through all the steps, on the CPU. Its operands are:
///
///   inputs   [..., gates, width]: the projections of the layer's input at every step
///   weight   [gates, width, width]
///   hidden   the first output
///   memory   an LSTM's first memory
///   bias     [gates, width], optional
///
/// The result is [parts, ..., width]: the output of every step, and for an LSTM the memory too. So
/// a record holds each step's state, and `generate_test` judges each step from the one before.
struct Recurrence {
  static constexpr OpType type = OpType::recurrence;
  static constexpr std::size_t required = 3;
  /// "lstm", "gru", "tanh" or "relu", as a literal.
  std::string_view cell;
  StepOrder order;
  /// Whether `forward` takes `notes` for the gradient kernel. Inference is faster without.
  bool takes_notes;
  RawTensor notes{};

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& inputs, const Tensor<T>& weight, const Tensor<T>& hidden,
                    const Tensor<T>& memory, const Tensor<T>& bias);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  template <class T>
  void give_with_ops(Backward<T>& op) const;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/recurrence.ipp"
#endif
