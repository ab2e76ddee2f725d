// The largest header that a safetensors file may have. What the reader refuses is never written.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tinytensor::detail {

/// Python's reader has the same limit.
inline constexpr std::uint64_t max_header_bytes = 100'000'000;
/// Of tensors, and of metadata entries.
inline constexpr std::size_t max_header_entries = 250'000;

}  // namespace tinytensor::detail
