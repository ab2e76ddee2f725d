// Loads the folders of MNIST-style data sets and of CIFAR-10.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "tinytensor/data/idx.hpp"

namespace tinytensor::data {

/// Which part of a data set to load.
enum class Split {
  /// MNIST's `train-*` files, or CIFAR-10's `data_batch_*.bin`.
  train,
  /// MNIST's `t10k-*` files, or CIFAR-10's `test_batch.bin`.
  test,
};

/// A type that images can be loaded as: `std::uint8_t`, or a floating-point type.
template <class T>
concept Pixel = Floating<T> || std::same_as<T, std::uint8_t>;

/// Images as [count, channels, height, width], and the class of each.
template <Pixel T>
struct LabelledImagesOf {
  /// A floating-point pixel is its byte over 255; nothing else is normalised.
  Tensor<T> images;
  /// [count].
  Tensor<std::int64_t> labels;
};

/// With float pixels, from 0 to 1.
using LabelledImages = LabelledImagesOf<float>;

}  // namespace tinytensor::data

namespace tinytensor::detail {

using MaybePath = std::optional<std::filesystem::path>;

/// Looks for the file plain, gzipped, and in the folder of its own name that some unzippers make.
inline MaybePath find_data_file(const std::filesystem::path& folder, const std::string& name) {
  for (const auto& path : {folder / name, folder / (name + ".gz"), folder / name / name}) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored)) return path;
  }
  return std::nullopt;
}

inline std::string mnist_name(data::Split split, bool labels, char separator = '-') {
  return text(split == data::Split::train ? "train" : "t10k", labels ? "-labels" : "-images",
              separator, labels ? "idx1" : "idx3", "-ubyte");
}

inline MaybePath find_mnist_file(const std::filesystem::path& folder, data::Split split,
                                 bool labels) {
  const MaybePath path = find_data_file(folder, mnist_name(split, labels));
  return path ? path : find_data_file(folder, mnist_name(split, labels, '.'));
}

inline std::string cifar_name(data::Split split, int batch) {
  return split == data::Split::train ? text("data_batch_", batch, ".bin") : "test_batch.bin";
}

inline MaybePath find_cifar_file(const std::filesystem::path& folder, const std::string& name) {
  const MaybePath path = find_data_file(folder, name);
  return path ? path : find_data_file(folder / "cifar-10-batches-bin", name);
}

[[noreturn]] inline void refuse_folder(const char* op, const std::filesystem::path& folder,
                                       const std::string& wanted) {
  std::error_code ignored;
  check(std::filesystem::is_directory(folder, ignored), op, ": \"", folder.string(),
        "\" is not a folder");
  const bool pickled = std::filesystem::exists(folder / "data_batch_1", ignored);
  fail(op, ": \"", folder.string(), "\" has no ", wanted,
       pickled ? "; it holds CIFAR-10's Python version, so download the binary version" : "");
}

template <class T>
void scale_pixels(const unsigned char* pixels, std::size_t count, T* out) {
  constexpr Widened<T> scale = Floating<T> ? 255 : 1;
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<T>(pixels[i] / scale);
}

inline IdxFile read_mnist_file(const std::filesystem::path& folder, data::Split split,
                               bool labels) {
  const MaybePath path = find_mnist_file(folder, split, labels);
  if (!path) refuse_folder("load_mnist", folder, mnist_name(split, labels) + ", gzipped or not");
  IdxFile idx = read_idx("load_mnist", *path);
  check(idx.shape.rank() == (labels ? 1 : 3), "load_mnist: \"", path->string(), "\" has shape ",
        idx.shape, ", but ", labels ? "labels have one dimension" : "images have three dimensions");
  check(labels ? idx.holds_integers() : idx.type == IdxType::uint8, "load_mnist: \"",
        path->string(), "\" does not hold ", labels ? "integers" : "bytes", "; use load_idx");
  return idx;
}

/// A CIFAR-10 record is a label, then 32 x 32 pixels of red, of green and of blue.
inline constexpr std::size_t cifar_pixels = 3072;
inline constexpr std::size_t cifar_record = 1 + cifar_pixels;

inline Bytes read_cifar_records(const std::filesystem::path& path) {
  constexpr std::size_t max_records = 100'000;
  ByteReader file("load_cifar10", path);
  Bytes bytes = file.read(max_records * cifar_record + 1);
  if (bytes.size() > max_records * cifar_record) {
    file.refuse("has more than the limit of ", max_records, " images");
  }
  if (bytes.empty() || bytes.size() % cifar_record != 0) {
    file.refuse("is truncated or not a CIFAR-10 batch: it has ", bytes.size(),
                " bytes, and each image takes ", cifar_record, wrong_file_hint(bytes));
  }
  for (std::size_t start = 0; start < bytes.size(); start += cifar_record) {
    const int label = bytes[start];
    if (label > 9) {
      file.refuse("gives image ", start / cifar_record, " label ", label, ", not one of 0 to 9");
    }
  }
  return bytes;
}

}  // namespace tinytensor::detail

namespace tinytensor::data {

/// Loads MNIST, or a set in its format such as Fashion-MNIST. The files may be gzipped, and named
/// like `train-images-idx3-ubyte` or `train-images.idx3-ubyte`.
template <Pixel T = float>
LabelledImagesOf<T> load_mnist(const std::filesystem::path& folder, Split split = Split::train) {
  const detail::IdxFile pixels = detail::read_mnist_file(folder, split, /*labels=*/false);
  const detail::IdxFile labels = detail::read_mnist_file(folder, split, /*labels=*/true);
  detail::check(pixels.shape[0] == labels.shape[0], "load_mnist: \"", folder.string(), "\" has ",
                pixels.shape[0], " images but ", labels.shape[0], " labels");
  const Tensor<T> images = empty<T>(detail::inserted(pixels.shape, 1, 1));
  detail::scale_pixels(pixels.elements.data(), pixels.elements.size(), images.mutable_data());
  return {images, labels.to_tensor<std::int64_t>()};
}

/// Loads CIFAR-10's binary version: `data_batch_1.bin` to `data_batch_5.bin`, or `test_batch.bin`.
template <Pixel T = float>
LabelledImagesOf<T> load_cifar10(const std::filesystem::path& folder, Split split = Split::train) {
  detail::Bytes records;
  for (int batch = 1; batch <= (split == Split::train ? 5 : 1); ++batch) {
    const std::string name = detail::cifar_name(split, batch);
    const detail::MaybePath path = detail::find_cifar_file(folder, name);
    if (!path) detail::refuse_folder("load_cifar10", folder, name);
    const detail::Bytes more = detail::read_cifar_records(*path);
    records.insert(records.end(), more.begin(), more.end());
  }
  const auto count = static_cast<std::int64_t>(records.size() / detail::cifar_record);
  LabelledImagesOf<T> set{empty<T>({count, 3, 32, 32}), empty<std::int64_t>({count})};
  T* images = set.images.mutable_data();
  std::int64_t* labels = set.labels.mutable_data();
  for (std::size_t i = 0; i < static_cast<std::size_t>(count); ++i) {
    const unsigned char* record = &records[i * detail::cifar_record];
    labels[i] = record[0];
    detail::scale_pixels(record + 1, detail::cifar_pixels, images + i * detail::cifar_pixels);
  }
  return set;
}

/// `load_mnist` or `load_cifar10`, whichever the folder holds.
template <Pixel T = float>
LabelledImagesOf<T> load_images(const std::filesystem::path& folder, Split split = Split::train) {
  if (detail::find_mnist_file(folder, split, /*labels=*/false)) return load_mnist<T>(folder, split);
  const std::string batch = detail::cifar_name(split, 1);
  if (detail::find_cifar_file(folder, batch)) return load_cifar10<T>(folder, split);
  detail::refuse_folder("load_images", folder,
                        detail::mnist_name(split, /*labels=*/false) + " and no " + batch);
}

}  // namespace tinytensor::data
