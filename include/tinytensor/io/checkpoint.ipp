// Defines what checkpoint.hpp declares.
#pragma once

#include "tinytensor/io/checkpoint.hpp"

namespace tinytensor::detail {

inline constexpr const char* checkpoint_version_key = "tinytensor_checkpoint";
inline constexpr const char* checkpoint_version = "1";

TINYTENSOR_DEFINE_COLD std::string PartNames::next(std::string_view kind) {
  int count = 1;
  for (const std::string& earlier : kinds_so_far_) count += earlier == kind ? 1 : 0;
  kinds_so_far_.push_back(text(kind));
  return count == 1 ? text(kind, '.') : text(kind, count, '.');
}

TINYTENSOR_DEFINE_COLD StateDict new_checkpoint() {
  StateDict checkpoint;
  checkpoint.metadata[checkpoint_version_key] = checkpoint_version;
  return checkpoint;
}

TINYTENSOR_DEFINE_COLD void check_checkpoint_version(const StateDict& state,
                                                     std::string_view action) {
  const auto version = state.metadata.find(checkpoint_version_key);
  check(version != state.metadata.end(), action, ": the file is not a checkpoint; for plain ",
        "weights, use model.load_state_dict(load_safetensors(path))");
  check(version->second == checkpoint_version, action, ": its format is version ", version->second,
        ", and this tinytensor reads version ", checkpoint_version);
}

}  // namespace tinytensor::detail
