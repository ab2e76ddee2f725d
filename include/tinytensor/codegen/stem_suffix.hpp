// What the ranks of a job add to the names of their tests.
#pragma once

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail::codegen {

/// Added to every script's stem, so that the ranks of a job do not overwrite each other's files.
TINYTENSOR_EXPORT inline constinit const char* stem_suffix = "";

}  // namespace tinytensor::detail::codegen
