// Copies and compares tensors together with the memory between their elements.
#pragma once

#include <cstring>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

inline void copy_into(const RawTensor& target, const RawTensor& source) {
  launch(target.device(), copy_between(target, source));
}

/// The same memory in a storage of its own, so that a write to one does not count for the other.
/// It does not keep the memory alive.
inline RawTensor alias_of(RawTensor tensor) {
  tensor.storage = Shared(new Storage(tensor.storage->data(), tensor.device()));
  return tensor;
}

/// A row-major tensor with the type and device of `model`, in which every byte is `byte`.
inline RawTensor filled_with_bytes(const RawTensor& model, const Shape& shape, int byte) {
  const RawTensor one = RawTensor::allocate(model.dtype, {}, Device::cpu());
  std::memset(one.mutable_data(), byte, one.byte_count());
  RawTensor filled = RawTensor::allocate(model.dtype, shape, model.device());
  copy_into(filled, to_device(one, model.device()));
  return filled;
}

/// All the memory from a tensor's lowest element to its highest, as a flat view.
inline RawTensor span_of(const RawTensor& tensor) {
  if (tensor.numel() == 0) return tensor.view({0}, {1});
  Index lowest = 0;
  Index highest = 0;
  for (int d = 0; d < tensor.shape.rank(); ++d) {
    const Index reach = (tensor.shape[d] - 1) * tensor.strides[d];
    (reach < 0 ? lowest : highest) += reach;
  }
  return tensor.view({highest - lowest + 1}, {1}, lowest);
}

/// A copy with the same strides, and the same contents in its gaps.
inline RawTensor clone_with_gaps(const RawTensor& tensor) {
  const RawTensor span = span_of(tensor);
  return clone(span).view(tensor.shape, tensor.strides, tensor.offset - span.offset);
}

/// For two tensors of one shape and type.
inline bool hold_equal_bytes(const RawTensor& a, const RawTensor& b) {
  return a.numel() == 0 || std::memcmp(on_host(a).data(), on_host(b).data(), a.byte_count()) == 0;
}

}  // namespace tinytensor::detail
