// Spells the clipping that the stored gradients went through as PyTorch calls.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tinytensor/codegen/naming.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/record/elements.hpp"

namespace tinytensor::detail::codegen {

TINYTENSOR_COLD inline std::string python_number(double number) {
  return std::isnan(number) ? "math.nan" : std::isinf(number) ? "math.inf" : text(number);
}

/// `names` are the clipped parameters whose gradients the script checks, and `count` their number.
TINYTENSOR_COLD inline std::string clipping_call(const Clipping& clipping, const std::string& names,
                                                 std::size_t count) {
  const std::string arguments = text("([", names, "], ", python_number(clipping.limit));
  if (clipping.norm_type == 0) return text("torch.nn.utils.clip_grad_value_", arguments, ')');
  const RawTensor host = on_host(clipping.norm);
  const double norm = record::read_element(host.dtype, host.data(), 0);
  if (count == clipping.gradients && std::isfinite(norm)) {
    return text("torch.nn.utils.clip_grad_norm_", arguments,
                ", norm_type=", python_number(clipping.norm_type), ')');
  }
  // The norm overflowed, or took in gradients that the record lacks, so it has to be given.
  return text("torch.nn.utils.clip_grads_with_norm_", arguments, ", torch.tensor(float(",
              python_number(norm), ")))");
}

/// One line for each clipping, in the order in which the program made them.
TINYTENSOR_COLD inline List<std::string> clipping_calls(const Recording& recording) {
  List<std::string> calls;
  for (std::uint64_t done = 0;;) {
    const Clipping* next = nullptr;
    std::string names;
    std::size_t count = 0;
    for (const RecordedNode& entry : recording.nodes()) {
      if (!entry.stored_grad || !entry.node->requires_grad()) continue;
      for (const Shared<Clipping>& clipping : entry.node->leaf->clippings) {
        if (clipping->time <= done || (next != nullptr && clipping->time > next->time)) continue;
        if (clipping.get() != next) count = 0;
        next = clipping.get();
        if (count++ == 0) {
          names = entry.identifier;
        } else {
          names += text(", ", entry.identifier);
        }
      }
    }
    if (next == nullptr) return calls;
    calls.push_back(clipping_call(*next, names, count));
    done = next->time;
  }
}

}  // namespace tinytensor::detail::codegen
