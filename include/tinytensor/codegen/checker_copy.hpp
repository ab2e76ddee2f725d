// Writes the embedded Python checker beside a script, so that it needs no installing.
#pragma once

#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>
#include <system_error>

#include "tinytensor/codegen/checker_sources.hpp"
#include "tinytensor/codegen/own_files.hpp"
#include "tinytensor/io/atomic_file.hpp"

namespace tinytensor::detail::codegen {

/// `folder` is empty or ends in a slash.
/// Files that are already right are not touched. Nor is a link to a checker that lives elsewhere.
[[gnu::cold]] inline void write_checker(std::string_view folder) {
  const std::string package = text(folder, "tinytensor_check");
  std::error_code ignored;
  if (std::filesystem::is_symlink(package, ignored)) return;
  for (const auto* piece = std::begin(checker_sources); piece != std::end(checker_sources);) {
    const std::string_view name = piece->file;
    std::string content;
    for (; piece != std::end(checker_sources) && piece->file == name; ++piece) {
      content += piece->text;
    }
    const std::string path = text(package, '/', name);
    // Python would import a package that another release left in place of this module.
    if (name.ends_with(".py")) {
      std::filesystem::remove(text(path.substr(0, path.size() - 3), "/__init__.py"), ignored);
    }
    if (start_of_file(path, content.size() + 1) == content) continue;
    AtomicFile file(path);
    file.write(content);
    file.commit();
  }
}

}  // namespace tinytensor::detail::codegen
