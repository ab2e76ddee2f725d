// Defines what safetensors.hpp declares.
#pragma once

#include "tinytensor/io/safetensors.hpp"
#include "tinytensor/io/safetensors_reader.hpp"
#include "tinytensor/io/safetensors_writer.hpp"

namespace tinytensor {

TINYTENSOR_DEFINE_COLD void save_safetensors(const std::filesystem::path& path,
                                             const StateDict& tensors) {
  detail::write_safetensors(path, tensors);
}

TINYTENSOR_DEFINE StateDict load_safetensors(const std::filesystem::path& path) {
  try {
    return detail::SafetensorsReader(path).read();
  } catch (const Error& error) {
    detail::fail("cannot load \"", path.native(), "\": ", error.what());
  }
}

}  // namespace tinytensor
