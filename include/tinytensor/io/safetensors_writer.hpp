// Writes tensors in the safetensors format, holding at most one row-major copy at a time.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "tinytensor/state/state_dict.hpp"

namespace tinytensor::detail {

/// What the header says of a tensor that starts `offset` bytes after the first one.
std::string safetensors_entry(DType dtype, const Shape& shape, std::size_t offset);

void write_safetensors(const std::filesystem::path& path, const StateDict& tensors);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/safetensors_writer.ipp"
#endif
