// The kernels that standardise the rows or the columns of a dense matrix.
#pragma once

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

/// `out = (in - mean) * scale * weight + bias`, where `scale = 1 / sqrt(variance + eps)`.
/// `weight` and `bias` are null, or have one element a column.
template <class T>
struct Norm {
  Index rows;
  Index columns;
  T* out;
  const T* in;
  const T* weight;
  const T* bias;
  T* mean;
  T* scale;
  double eps;
};

/// Writes those of the three gradients that are not null.
template <class T>
struct NormGradient {
  Index rows;
  Index columns;
  T* for_input;
  T* for_weight;
  T* for_bias;
  const T* upstream;
  const T* in;
  const T* weight;
  const T* mean;
  const T* scale;
};

/// Each row has a mean and a scale. Unless `centered`, its mean is taken to be zero.
template <class T>
struct RowNorm : Norm<T> {
  bool centered;
};

template <class T>
struct RowNormGradient : NormGradient<T> {
  bool centered;
};

/// Each column has a mean, a biased variance and a scale. If `measured`, the first two are written;
/// otherwise they are given, and are constants to the gradient.
template <class T>
struct ColumnNorm : Norm<T> {
  T* variance;
  bool measured;
  /// A measured variance is written times this. The product may fit in `T` where it does not.
  double variance_factor;
};

/// `for_input` may be `upstream`.
template <class T>
struct ColumnNormGradient : NormGradient<T> {
  bool measured;
};

/// Moves batch norm's running statistics, one for each column, towards a batch's:
/// `mean = mean * kept + batch_mean * momentum`, and `variance = variance * kept + added_variance`.
template <class T>
struct RunningStatistics {
  Index columns;
  T kept;
  T momentum;
  const T* mean_before;
  const T* variance_before;
  const T* batch_mean;
  const T* added_variance;
  T* mean_after;
  T* variance_after;
  /// Null, or the module's buffers, which get the results too. They may be the ones read.
  T* mean_target;
  T* variance_target;
};

}  // namespace tinytensor::detail::kernel
