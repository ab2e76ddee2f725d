// Stamp: tells whether a tensor has been written to since some moment.
#pragma once

#include <cstdint>

#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

/// Identifies a tensor's contents at one moment: its storage, and how often that was written to.
struct Stamp {
  const Storage* storage = nullptr;
  std::uint64_t version = 0;

  static Stamp of(const RawTensor& value) { return {value.storage.get(), value.version()}; }
  friend bool operator==(const Stamp&, const Stamp&) = default;
};

}  // namespace tinytensor::detail
