// Spells the clipping that the stored gradients went through as PyTorch calls.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tinytensor/codegen/recording.hpp"

namespace tinytensor::detail::codegen {

TINYTENSOR_COLD inline std::string python_number(double number) {
  return std::isnan(number) ? "math.nan" : std::isinf(number) ? "math.inf" : text(number);
}

/// `names` lists the `count` of its parameters whose gradients are checked.
TINYTENSOR_COLD inline std::string clipping_call(const Clipping& clipping, const std::string& names,
                                                 std::size_t count) {
  const std::string arguments = text("([", names, "], ", python_number(clipping.limit));
  if (clipping.norm_type == 0) return text("torch.nn.utils.clip_grad_value_", arguments, ')');
  const RawTensor host = on_host(clipping.norm);
  const double norm = host.dtype == DType::float32 ? *static_cast<const float*>(host.data())
                                                   : *static_cast<const double*>(host.data());
  if (count == clipping.gradients && std::isfinite(norm)) {
    return text("torch.nn.utils.clip_grad_norm_", arguments,
                ", norm_type=", python_number(clipping.norm_type), ')');
  }
  // The norm overflowed, or took in gradients that the record lacks, so it has to be given.
  return text("torch.nn.utils.clip_grads_with_norm_", arguments, ", torch.tensor(float(",
              python_number(norm), ")))");
}

/// In the order that the program made them.
TINYTENSOR_COLD inline List<std::string> clipping_calls(const Recording& recording) {
  List<std::string> calls;
  for (std::uint64_t done = 0;;) {
    const Clipping* next = nullptr;
    std::string names;
    std::size_t count = 0;
    for (const RecordedNode& entry : recording.nodes()) {
      if (!entry.stored_grad || !entry.node->requires_grad()) continue;
      for (const Shared<Clipping>& clipping : entry.node->leaf->clippings) {
        if (clipping->ticket <= done || (next != nullptr && clipping->ticket > next->ticket))
          continue;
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
    done = next->ticket;
  }
}

}  // namespace tinytensor::detail::codegen
