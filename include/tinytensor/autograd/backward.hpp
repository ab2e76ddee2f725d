// The way into the backward pass from `Variable::backward`.
#pragma once

#include "tinytensor/autograd/node.hpp"

namespace tinytensor::detail {

/// Adds the gradient of `root`, weighted by `seed`, to every leaf's `grad()`. `default_seed` says
/// that the seed is the single 1 of a plain `backward()`.
void backward(const NodePtr& root, const RawTensor& seed, bool default_seed);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/backward.ipp"
#endif
