// Saves and loads named tensors in the safetensors format, which Python reads and writes too.
#pragma once

#include <filesystem>

#include "tinytensor/state/state_dict.hpp"

namespace tinytensor {

/// Writes the tensors and their metadata. An earlier file stays whole unless all is written.
void save_safetensors(const std::filesystem::path& path, const StateDict& tensors);

/// Reads every tensor onto the CPU. F16 and BF16 become float, and narrow integers int64.
StateDict load_safetensors(const std::filesystem::path& path);

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/safetensors.ipp"
#endif
