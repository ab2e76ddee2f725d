// The kernels of group norm for samples whose channels are innermost in memory.
#pragma once

#include "tinytensor/backend/norm.hpp"

namespace tinytensor::detail::kernel {

/// Each sample is a dense matrix of `rows` by `columns`, with a column for each channel, and is not
/// empty. Each of its groups of neighbouring columns has a mean and a scale.
struct Groups {
  Index samples;
  Index per_sample;
};

template <class T>
struct GroupNorm : Norm<T> {
  Groups groups;
};

template <class T>
struct GroupNormGradient : NormGradient<T> {
  Groups groups;
};

}  // namespace tinytensor::detail::kernel
