// Writes the embedded Python checker beside a script, so that it needs no installing.
#pragma once

#include <cstdio>
#include <iterator>
#include <string>
#include <string_view>

#include "tinytensor/codegen/checker_sources.hpp"
#include "tinytensor/codegen/own_files.hpp"
#include "tinytensor/io/atomic_file.hpp"

namespace tinytensor::detail::codegen {

/// `folder` is empty or ends in a slash.
/// Files that are already right are not touched. Nor is a link to a checker that lives elsewhere.
TINYTENSOR_COLD inline void write_checker(std::string_view folder) {
  const std::string package = text(folder, "tinytensor_check");
  if (is_link(package)) return;
  for (const auto* piece = std::begin(checker_sources); piece != std::end(checker_sources);) {
    const std::string_view name = piece->file;
    std::string content;
    for (; piece != std::end(checker_sources) && piece->file == name; ++piece) {
      content += piece->text;
    }
    const std::string path = text(package, '/', name);
    // Another release may have left a package NAME/, which Python would prefer to NAME.py.
    if (name.ends_with(".py")) {
      std::remove(text(path.substr(0, path.size() - 3), "/__init__.py").c_str());
    }
    if (start_of_file(path, content.size() + 1) == content) continue;
    AtomicFile file(path);
    file.write(content);
    file.commit();
  }
}

}  // namespace tinytensor::detail::codegen
