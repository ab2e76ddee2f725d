// Tells the files that generate_test wrote from a user's own, which it must never replace.
#pragma once

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>

#include "tinytensor/codegen/script.hpp"
#include "tinytensor/io/atomic_file.hpp"

namespace tinytensor::detail::codegen {

inline bool is_link(const std::string& path) {
  struct stat found {};
  return ::lstat(path.c_str(), &found) == 0 && S_ISLNK(found.st_mode);
}

/// Up to `most` bytes. Empty if it is no regular file.
TINYTENSOR_COLD inline std::string start_of_file(const std::string& path,
                                                 std::size_t most = 65536) {
  struct stat found {};
  if (::stat(path.c_str(), &found) != 0 || !S_ISREG(found.st_mode)) return {};
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return "unreadable";
  std::string start(most, '\0');
  start.resize(std::fread(start.data(), 1, most, file));
  return std::fclose(file) == 0 ? start : "unreadable";
}

/// A script may have been edited, so either of two marks will do.
TINYTENSOR_COLD inline bool is_own_script(std::string_view start) {
  const auto has = [&](std::string_view mark) {
    return start.find(mark) != std::string_view::npos;
  };
  return start.starts_with(R"("""A graph recorded by tinytensor's generate_test)") ||
         (has("\nRECORD_ID = ") && has("\ndef step(record"));
}

/// Whether the checker may be copied into this folder. A link to a checker elsewhere is left alone.
TINYTENSOR_COLD inline bool is_own_package(const std::string& folder) {
  if (is_link(folder) || ::access(folder.c_str(), F_OK) != 0) return true;
  DIR* const listing = ::opendir(folder.c_str());
  if (listing == nullptr) return false;
  bool empty = true;
  while (const dirent* entry = ::readdir(listing)) {
    const std::string_view name = entry->d_name;
    // Another rank may be writing the first file right now.
    empty = empty && (name == "." || name == ".." || name.ends_with(".partial"));
  }
  ::closedir(listing);
  return empty ||
         start_of_file(text(folder, "/__init__.py"))
             .starts_with(R"("""Checks a graph recorded by tinytensor)") ||
         start_of_file(text(folder, "/script.py"))
             .starts_with(R"("""What a generated script imports)");
}

/// Throws unless each file that a test at `stem` consists of is absent, empty or ours.
TINYTENSOR_COLD inline void require_own_files(const std::string& stem) {
  const auto require = [](bool own, const std::string& path) {
    check(own, "generate_test: \"", path,
          "\" is in the way, and generate_test did not write it; move it, or choose another .path");
  };
  const std::string script = start_of_file(text(stem, ".py"));
  require(script.empty() || is_own_script(script), text(stem, ".py"));
  const std::string record = start_of_file(text(stem, ".safetensors"));
  require(record.empty() || record.find(R"("format":"tinytensor-record")") != std::string::npos,
          text(stem, ".safetensors"));
  const std::string picture = start_of_file(text(stem, ".dot"));
  require(picture.empty() || picture.starts_with("digraph tinytensor {"), text(stem, ".dot"));
  const std::string package = text(stem.substr(0, stem.rfind('/') + 1), "tinytensor_check");
  require(is_own_package(package), package);
}

/// If an earlier script lies at `stem`, puts one in its place that exits with 2 and gives `reason`.
TINYTENSOR_COLD inline void retire_script(const std::string& stem, std::string_view reason) {
  const std::string path = text(stem, ".py");
  if (!is_own_script(start_of_file(path))) return;
  const std::string content = unfinished_script_text(reason);
  try {
    AtomicFile file(path);
    file.write(content);
    file.commit();
  } catch (const Error&) {
    // A full disk or a read-only folder allows no new file, but the old one can be written over.
    std::FILE* file = std::fopen(path.c_str(), "r+b");
    if (file == nullptr) throw;
    const bool written = std::fwrite(content.data(), 1, content.size(), file) == content.size();
    if (std::fclose(file) != 0 || !written) throw;
    if (::truncate(path.c_str(), static_cast<off_t>(content.size())) != 0) throw;
  }
}

}  // namespace tinytensor::detail::codegen
