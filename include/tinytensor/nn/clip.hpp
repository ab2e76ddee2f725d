// Gradient clipping.
#pragma once

#include <vector>

#include "tinytensor/autograd/variable.hpp"

namespace tinytensor::nn::utils {

/// The options of `clip_grad_norm_`.
struct ClipGradNormOptions {
  /// Any positive number, or infinity for the largest magnitude.
  double norm_type = 2;
  /// Throws, before any gradient is changed, if the norm is NaN or infinite.
  bool error_if_nonfinite = false;
};

/// Scales the gradients, taken as one vector, down to a norm of at most `max_norm`. Returns the
/// norm that they had. Parameters without a gradient are passed over.
template <Floating T = float>
Tensor<T> clip_grad_norm_(const std::vector<Variable<T>>& parameters, double max_norm,
                          const ClipGradNormOptions& options = {});

/// Clamps every element of the gradients to between `-clip_value` and `clip_value`.
template <Floating T = float>
void clip_grad_value_(const std::vector<Variable<T>>& parameters, double clip_value);

}  // namespace tinytensor::nn::utils

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/clip.ipp"
#endif
