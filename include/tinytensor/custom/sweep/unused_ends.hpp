// Fills the part of a buffer that lies beyond a length or a position with NaN, as old contents.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>

#include "tinytensor/custom/sweep/case.hpp"
#include "tinytensor/custom/validation.hpp"

namespace tinytensor::detail::sweeping {

/// Takes `number` for the used length, or the last used index, of any dimension that is as long as
/// its range. That is a guess, so the script judges the case only if PyTorch ignores those
/// elements. False if there is no such dimension.
template <class = void>
bool spoil_unused_ends(const Declaration& declared, const Number& number, Case& each) {
  const Index unused = number.high - number.value;
  const double nan = std::numeric_limits<double>::quiet_NaN();
  bool any = false;
  for (std::size_t i = 0; i < each.inputs.size() && unused > 0; ++i) {
    RawTensor& input = each.inputs[i];
    const InputRange range = range_of(declared, i);
    if (!is_floating(input.dtype) || std::isfinite(range.low) || std::isfinite(range.high))
      continue;
    Index inner = input.numel();
    for (const Index length : input.shape) {
      if (inner == 0) break;
      inner /= length;
      if (length != number.high && length != number.high + 1) continue;
      input = contiguous(input);
      void* const data = input.mutable_data();
      for (Index at = 0, count = input.numel(); at < count; ++at) {
        if (at / inner % length >= length - unused) write_numbers(input.dtype, data, at, 1, &nan);
      }
      any = true;
      break;
    }
  }
  return any;
}

}  // namespace tinytensor::detail::sweeping
