// ImageFolder: a data set of JPEG and PNG files, with a subfolder for each class.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "tinytensor/data/dataset.hpp"
#include "tinytensor/data/image_file.hpp"
#include "tinytensor/data/letters.hpp"
#include "tinytensor/data/transforms.hpp"

namespace tinytensor::detail {

/// Without what file managers, notebooks and archivers leave, and sorted by name.
inline std::vector<std::filesystem::directory_entry> visible_entries(
    const std::filesystem::path& folder) {
  std::vector<std::filesystem::directory_entry> entries;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(entry);
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

/// Adds the folder's own images, and then those of its subfolders.
inline void find_image_files(const std::filesystem::path& folder, std::vector<std::string>& found) {
  const auto entries = visible_entries(folder);
  for (const auto& entry : entries) {
    if (entry.is_directory()) continue;
    const std::string type = entry.path().extension().string();
    if (is_one_of(type, {".jpg", ".jpeg", ".jpe", ".jfif", ".png"})) {
      found.push_back(entry.path().string());
    }
    // Skipping these would silently train on fewer images than the user has.
    if (is_one_of(type, {".avif", ".bmp", ".gif", ".heic", ".heif", ".jp2", ".jxl", ".pgm", ".ppm",
                         ".tif", ".tiff", ".webp"})) {
      fail("ImageFolder: \"", entry.path().string(), "\" is neither JPEG nor PNG; convert it");
    }
  }
  for (const auto& entry : entries) {
    if (entry.is_directory()) find_image_files(entry.path(), found);
  }
}

}  // namespace tinytensor::detail

namespace tinytensor::data {

/// The images under `root/CLASS/`, at any depth, each with the number of its class. A file is read
/// only when its sample is asked for.
class ImageFolder : public Dataset<float, std::int64_t> {
 public:
  /// Lists the files. The classes are numbered in the order of their names, as in torchvision.
  explicit ImageFolder(const std::filesystem::path& root, transforms::Transform transform = {},
                       const ImageOptions& options = {})
      : transform_(std::move(transform)), options_(options) {
    try {
      for (const auto& entry : detail::visible_entries(root)) {
        if (entry.is_directory()) add_class(entry.path());
      }
    } catch (const std::filesystem::filesystem_error& error) {
      detail::fail("ImageFolder: \"", error.path1().string(),
                   "\" cannot be read: ", error.code().message());
    }
    detail::check(!classes_.empty(), "ImageFolder: \"", root.string(),
                  "\" has no subfolders; it needs one for each class, with the images inside");
  }

  /// The subfolders' names, in the order of their numbers.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }
  /// The class of each sample.
  [[nodiscard]] const std::vector<std::int64_t>& targets() const { return targets_; }

  [[nodiscard]] std::int64_t size() const override { return std::ssize(files_); }

  /// The transformed image, and its class as a tensor of rank 0.
  [[nodiscard]] Sample get(std::int64_t index) const override {
    const Tensor<float> image = load_image(files_[place(index)], options_);
    const Tensor<std::int64_t> label = full<std::int64_t>({}, targets_[place(index)]);
    try {
      return {transform_ ? transform_(image) : image, label};
    } catch (const Error& error) {
      detail::fail("ImageFolder: \"", name(index), "\": ", error.what());
    }
  }

  /// The file's path.
  [[nodiscard]] std::string name(std::int64_t index) const override { return files_[place(index)]; }

 private:
  void add_class(const std::filesystem::path& folder) {
    detail::find_image_files(folder, files_);
    detail::check(files_.size() > targets_.size(), "ImageFolder: \"", folder.string(),
                  "\" has no JPEG or PNG file, and every subfolder is a class");
    targets_.resize(files_.size(), std::ssize(classes_));
    classes_.push_back(folder.filename().string());
  }

  [[nodiscard]] std::size_t place(std::int64_t index) const {
    detail::check(index >= 0 && index < size(), "ImageFolder: there is no sample ", index,
                  " among ", size());
    return static_cast<std::size_t>(index);
  }

  transforms::Transform transform_;
  ImageOptions options_;
  std::vector<std::string> classes_;
  std::vector<std::string> files_;
  std::vector<std::int64_t> targets_;
};

}  // namespace tinytensor::data
