// Readable printing of tensors.
#pragma once

#include <ostream>
#include <string>

#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor {
namespace detail {

/// All of a tensor's printed form but the closing bracket, so that a Variable can add to it.
std::string describe(const RawTensor& tensor);

template <class T>
std::string describe(const Tensor<T>& tensor) {
  return describe(raw(tensor));
}

}  // namespace detail

/// Prints much as PyTorch does. Above 1,000 elements only the edges are shown.
template <Element T>
std::ostream& operator<<(std::ostream& out, const Tensor<T>& tensor) {
  return out << detail::describe(tensor) << ')';
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/tensor/print.ipp"
#endif
