// Lets a run write its results over the large tensors that it is done with.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "tinytensor/autograd/any_variable.hpp"

namespace tinytensor::detail::onnx {

/// Whether nothing but this handle can see the elements.
inline bool is_sole_holder(const AnyVariable& variable) {
  const NodePtr& node = node_of(variable);
  return node.use_count() == 1 && !node->value.is_shared() && !node->value.storage->stands_in();
}

/// The buffer cache reuses a block only for its own size, and keeps a limited amount. A network has
/// many sizes and needs few at once, so with a large batch each run would ask the system anew.
class SpareMemory {
 public:
  /// Takes the memory of a value that the run has read for the last time, if that is worth it.
  void offer(const AnyVariable& value) {
    if (!value.defined() || !is_sole_holder(value)) return;
    const Shared<Storage>& storage = node_of(value)->value.storage;
    if (!storage->device().is_cpu() || storage->owned_bytes() < least_bytes) return;
    storage->make_independent();
    spares_.insert(first_of_at_least(storage->owned_bytes()), storage);
    if (spares_.size() > most_spares) spares_.erase(spares_.begin());
  }

  /// Uninitialised elements; `strides` must be dense.
  RawTensor allocate(DType dtype, const Shape& shape, const Shape& strides) {
    const std::size_t bytes = static_cast<std::size_t>(shape.numel()) * size_of(dtype);
    if (bytes >= least_bytes) {
      if (const auto found = first_of_at_least(bytes); found != spares_.end()) {
        if ((*found)->owned_bytes() > bytes) oversized_.push_back(found->get());
        RawTensor reused(std::move(*found), shape, strides, 0, dtype);
        spares_.erase(found);
        return reused;
      }
      spares_.clear();
    }
    return RawTensor::allocate(dtype, shape, strides, Device::cpu());
  }

  /// The value as the caller may keep it: a copy, if it would hold on to memory that it never used.
  [[nodiscard]] AnyVariable trimmed(const AnyVariable& value) const {
    const Node& node = *node_of(value);
    if (std::count(oversized_.begin(), oversized_.end(), node.value.storage.get()) == 0)
      return value;
    AnyVariable copy = any_leaf(clone(node.value));
    node_of(copy)->name = node.name;
    return copy;
  }

 private:
  static constexpr std::size_t least_bytes = std::size_t{128} << 10U;
  /// Enough for a layer's input, its result and a residual.
  static constexpr std::size_t most_spares = 3;

  std::vector<Shared<Storage>>::iterator first_of_at_least(std::size_t bytes) {
    return std::find_if(spares_.begin(), spares_.end(),
                        [&](const Shared<Storage>& one) { return one->owned_bytes() >= bytes; });
  }

  /// The smallest first.
  std::vector<Shared<Storage>> spares_;
  std::vector<const Storage*> oversized_;
};

}  // namespace tinytensor::detail::onnx
