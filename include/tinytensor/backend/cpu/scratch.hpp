// A kernel's temporary memory.
#pragma once

#include <cstddef>

#include "tinytensor/core/shape.hpp"
#include "tinytensor/core/storage.hpp"

namespace tinytensor::detail {

/// Aligned, uninitialised, and drawn from the same cache as tensors.
template <class T>
class Scratch {
 public:
  explicit Scratch(Index count)
      : storage_(static_cast<std::size_t>(count) * sizeof(T), Device::cpu()) {}
  [[nodiscard]] T* data() const { return static_cast<T*>(storage_.data()); }

 private:
  Storage storage_;
};

}  // namespace tinytensor::detail
