// Keeps an earlier script from passing for that of a run which did not finish.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "tinytensor/codegen/own_files.hpp"
#include "tinytensor/codegen/stem_suffix.hpp"

namespace tinytensor::detail::codegen {

/// Calls `write` with the script's stem, if only our own files lie there. An earlier script is put
/// out of use first, so that it cannot pass for this run's if `write` throws or the program dies.
template <class Write>
TINYTENSOR_COLD void replace_test(std::string_view path, const Write& write) {
  check(path.ends_with(".py") && path != ".py" && !path.ends_with("/.py"),
        "generate_test: the path \"", path, R"(" must end in ".py")");
  const std::string stem = text(path.substr(0, path.size() - 3), stem_suffix);
  retire_script(stem, "the program ended while it ran");
  try {
    require_own_files(stem);
    write(stem);
  } catch (const std::exception& error) {
    retire_script(stem, error.what());
    throw;
  }
}

}  // namespace tinytensor::detail::codegen
