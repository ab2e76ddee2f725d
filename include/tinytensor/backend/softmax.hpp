// The kernels for softmax and the losses over class labels. They work on dense rows.
#pragma once

#include <string_view>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

template <class T>
struct Softmax {
  T* out;
  const T* in;
  Index rows;
  Index classes;
  bool logarithm;
};

/// The gradient of softmax's input, from that of its result. `out` may be `upstream`.
template <class T>
struct SoftmaxGradient {
  T* out;
  const T* upstream;
  const T* probabilities;
  Index rows;
  Index classes;
};

/// Rows of log-probabilities, and what they are scored against.
template <class T>
struct Labelled {
  /// Named in the error for a label out of range.
  std::string_view op;
  const T* log_probabilities;
  const Index* labels;
  /// Null, or one for each class.
  const T* weights;
  Index rows;
  Index classes;
  Index ignore_index;
  T smoothing;
};

/// Writes each row's loss, or else their sum, which `average` divides by the labels' total weight.
/// `divisor` gets that weight, or 1.
template <class T>
struct LabelLoss {
  Labelled<T> data;
  T* loss;
  T* divisor;
  bool each_row;
  bool average;
};

/// The gradient of `LabelLoss`: for the log-probabilities, or for the logits that they came from.
template <class T>
struct LabelLossGradient {
  Labelled<T> data;
  T* out;
  const T* upstream;
  const T* divisor;
  bool each_row;
  bool of_logits;
};

}  // namespace tinytensor::detail::kernel
