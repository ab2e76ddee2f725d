// A leaf's `grad()`, and where it came from, which `generate_test` needs in order to check it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tinytensor/autograd/stamp.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

/// One call that clipped some leaves' gradients, kept so that `generate_test` can repeat it.
struct Clipping final : Counted {
  double limit = 0;
  /// 0 if it clamped each element.
  double norm_type = 0;
  /// The norm that it found.
  RawTensor norm;
  /// How many gradients it clipped.
  std::size_t gradients = 0;
  /// The `next_timestamp()` of the call.
  std::uint64_t time = 0;
};

/// Made when a leaf first gets a gradient.
struct LeafGradient final : Counted {
  /// It has no storage after `zero_grad()`.
  RawTensor value;
  /// The serial of the root whose plain `backward()` wrote `value`. It is 0 if `value` is a sum of
  /// several passes, or came from anywhere else.
  std::uint64_t root_serial = 0;
  /// The calls that have clipped it since, and its contents after the last of them.
  List<Shared<Clipping>> clippings;
  Stamp written;
  /// How often `zero_grad()` was called.
  std::uint64_t times_cleared = 0;
};

}  // namespace tinytensor::detail
