// The part of tinytensor::compiled that comes from io/.
#include "tinytensor/io/atomic_file.ipp"
#include "tinytensor/io/checkpoint.ipp"
#include "tinytensor/io/json_string.ipp"
#include "tinytensor/io/load_model.ipp"
#include "tinytensor/io/npy.ipp"
#include "tinytensor/io/partial_file.ipp"
#include "tinytensor/io/safetensors.ipp"
#include "tinytensor/io/safetensors_writer.ipp"

namespace tinytensor::detail {
template LoadResult load_from_file<>(const std::filesystem::path&, LoadOptions, const void*,
                                     void (*)(const void*, Loading&));
}  // namespace tinytensor::detail
