// Saves and loads named tensors in the safetensors format, which Python reads and writes too.
#pragma once

#include <filesystem>

#include "tinytensor/state/state_dict.hpp"

namespace tinytensor {

/// Writes the tensors and their metadata. An earlier file stays whole unless all is written.
void save_safetensors(const std::filesystem::path& path, const StateDict& tensors);

/// Reads every tensor onto the CPU. Each keeps its type if a Tensor can hold that. Otherwise 8-bit
/// floats become bfloat16, and integers int64.
StateDict load_safetensors(const std::filesystem::path& path);

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/safetensors.ipp"
#endif
