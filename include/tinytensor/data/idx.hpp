// Reads IDX files, the format of MNIST: two zero bytes, a type, a rank, sizes and then elements,
// all big-endian.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

#include "tinytensor/data/byte_reader.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

enum class IdxType : unsigned char {
  uint8 = 0x08,
  int8 = 0x09,
  int16 = 0x0b,
  int32 = 0x0c,
  float32 = 0x0d,
  float64 = 0x0e
};

/// Zero for a code that is no type.
constexpr std::size_t element_bytes(IdxType type) {
  switch (type) {
    case IdxType::uint8:
    case IdxType::int8:
      return 1;
    case IdxType::int16:
      return 2;
    case IdxType::int32:
    case IdxType::float32:
      return 4;
    case IdxType::float64:
      return 8;
  }
  return 0;
}

inline std::uint64_t big_endian(const unsigned char* bytes, std::size_t count) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < count; ++i) value = value << 8U | bytes[i];
  return value;
}

struct IdxFile {
  IdxType type;
  Shape shape;
  Bytes elements;

  [[nodiscard]] bool holds_integers() const { return type < IdxType::float32; }

  /// A double holds every element of every type exactly.
  [[nodiscard]] double element(std::size_t index) const {
    const std::size_t width = element_bytes(type);
    const std::uint64_t bits = big_endian(&elements[index * width], width);
    switch (type) {
      case IdxType::uint8:
        return static_cast<std::uint8_t>(bits);
      case IdxType::int8:
        return static_cast<std::int8_t>(bits);
      case IdxType::int16:
        return static_cast<std::int16_t>(bits);
      case IdxType::int32:
        return static_cast<std::int32_t>(bits);
      case IdxType::float32:
        return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
      default:
        return std::bit_cast<double>(bits);
    }
  }

  template <class T>
  [[nodiscard]] Tensor<T> to_tensor() const {
    Tensor<T> out = empty<T>(shape);
    T* values = out.mutable_data();
    const auto count = static_cast<std::size_t>(out.numel());
    for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<T>(element(i));
    return out;
  }
};

inline IdxFile read_idx(std::string_view op, const std::filesystem::path& path) {
  ByteReader file(op, path);
  const Bytes magic = file.read(4);
  if (magic.size() < 4) file.refuse("is truncated: it has ", magic.size(), " bytes");
  const auto type = static_cast<IdxType>(magic[2]);
  if (magic[0] != 0 || magic[1] != 0 || element_bytes(type) == 0) {
    file.refuse("is not an IDX file", wrong_file_hint(magic));
  }
  const int rank = magic[3];
  if (rank > max_rank) file.refuse("has ", rank, " dimensions, but the limit is ", max_rank);

  Shape shape;
  for (int d = 0; d < rank; ++d) {
    const Bytes size = file.read(4);
    if (size.size() < 4) file.refuse("is truncated inside its header");
    shape.push_back(static_cast<Index>(big_endian(size.data(), 4)));
  }
  std::uint64_t extent = element_bytes(type);
  for (const Index size : shape) {
    extent *= static_cast<std::uint64_t>(std::max<Index>(size, 1));
    if (extent > max_data_bytes) file.refuse("claims shape ", shape, ", over the limit of 2 GiB");
  }

  const std::size_t expected = static_cast<std::size_t>(shape.numel()) * element_bytes(type);
  // Asking for one byte more finds trailing data, and makes zlib verify its checksum.
  IdxFile idx{type, shape, file.read(expected + 1)};
  if (idx.elements.size() < expected) {
    file.refuse("is truncated: shape ", shape, " needs ", expected, " bytes, but there are ",
                idx.elements.size());
  }
  if (idx.elements.size() > expected) file.refuse("has more data than its shape ", shape, " holds");
  return idx;
}

}  // namespace tinytensor::detail

namespace tinytensor::data {

/// The array in an IDX file, gzipped or not, with its values unscaled.
template <Element T = float>
Tensor<T> load_idx(const std::filesystem::path& path) {
  const detail::IdxFile idx = detail::read_idx("load_idx", path);
  detail::check(Floating<T> || idx.holds_integers(), "load_idx: \"", path.string(),
                "\" holds floating-point numbers; read it as float or double");
  if constexpr (detail::NarrowElement<T> && !Floating<T>) {
    for (std::size_t i = 0; i < static_cast<std::size_t>(idx.shape.numel()); ++i) {
      const auto value = static_cast<std::int64_t>(idx.element(i));
      if (std::in_range<T>(value)) continue;
      detail::fail("load_idx: \"", path.string(), "\" holds ", value, ", which does not fit ",
                   detail::dtype_of<T>);
    }
  }
  return idx.to_tensor<T>();
}

}  // namespace tinytensor::data
