// Defines what npy.hpp declares. A file is a magic string, a version, the header's length, a header
// such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, and then the elements.
#pragma once

#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "tinytensor/io/atomic_file.hpp"
#include "tinytensor/io/json_string.hpp"
#include "tinytensor/io/npy.hpp"
#include "tinytensor/io/safetensors_reader.hpp"
#include "tinytensor/io/stored_types.hpp"

namespace tinytensor::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// Its errors give only the reason; `read_npy` adds the file's name.
class NpyReader {
 public:
  explicit NpyReader(const std::filesystem::path& path) {
    std::error_code error;
    left_ = std::filesystem::file_size(path, error);
    check(!error, error.message());
    file_ = std::fopen(path.c_str(), "rb");
    if (file_ == nullptr) fail(std::generic_category().message(errno));
  }

  NpyReader(const NpyReader&) = delete;
  NpyReader& operator=(const NpyReader&) = delete;
  ~NpyReader() { std::fclose(file_); }

  RawTensor read(DType wanted) && {
    read_header();
    const std::string_view descr = field("descr");
    const StoredType& type = type_of(descr);
    // The kinds are declared in the order floating, integer, boolean.
    check(info_of(wanted).kind <= info_of(type.read_as).kind, "it holds ",
          is_floating(type.read_as) ? "floating-point numbers; use load_npy<float>"
                                    : "integers; use load_npy<std::int64_t>");
    const Shape shape = read_shape();
    const auto bytes = static_cast<std::uint64_t>(shape.numel() * type.bytes);
    check(bytes == left_, bytes > left_ ? "it is truncated" : "it is too long", ": shape ", shape,
          " takes ", bytes, " bytes, and ", left_, " follow the header");

    const RawTensor tensor =
        RawTensor::allocate(type.read_as, shape, strides(shape), Device::cpu());
    char* const data = static_cast<char*>(tensor.mutable_data());
    read_bytes(data, bytes);
    for (char* element = data; descr[1] == '>' && element != data + bytes; element += type.bytes) {
      for (char *a = element, *b = a + type.bytes - 1; a < b;) std::swap(*a++, *b--);
    }
    if (type.widen) type.widen(data, static_cast<std::size_t>(shape.numel()));
    return contiguous(tensor);
  }

 private:
  /// NumPy's own reader stops at 10,000.
  static constexpr std::uint32_t max_header = 65'535;

  void read_bytes(void* data, std::size_t bytes) {
    check(bytes == 0 || std::fread(data, 1, bytes, file_) == bytes, "it is truncated");
    left_ -= bytes;
  }

  void read_header() {
    char bytes[8];
    read_bytes(bytes, sizeof bytes);
    const std::string_view start(bytes, sizeof bytes);
    if (!start.starts_with(npy_magic)) {
      check(!start.starts_with("PK"), "it is a zip archive, such as an .npz file; unzip it");
      const std::string_view other = other_format(start);
      fail(other.empty() || start[0] == '\x80' ? "it is not an .npy file" : other);
    }
    const int version = static_cast<unsigned char>(start[6]);
    check(version >= 1 && version <= 3, "version ", version, " of the format is not supported");
    std::uint32_t length = 0;
    read_bytes(&length, version == 1 ? 2 : 4);
    check(length <= max_header, "its header has ", length, " bytes, and the limit is ", max_header);
    header_.resize(length);
    read_bytes(header_.data(), length);
  }

  /// The header from the key's value on.
  [[nodiscard]] std::string_view field(std::string_view key) const {
    std::size_t place = header_.find(key);
    if (place != std::string::npos) place = header_.find(':', place);
    if (place != std::string::npos) place = header_.find_first_not_of(' ', place + 1);
    check(place != std::string::npos, "its header has no ", key);
    return std::string_view(header_).substr(place);
  }

  /// `descr` opens with a quoted byte order, kind and size, such as '<f4'.
  static const StoredType& type_of(std::string_view descr) {
    check(descr[0] != '[', "it is a structured array; save each field as an array of its own");
    const std::string_view code = descr.substr(1, descr.find(descr[0], 1) - 1);
    const StoredType* type = nullptr;
    if (code.size() == 3 && std::string_view("<>|=").find(code[0]) != std::string_view::npos) {
      const char kind = code[1] == 'f' ? 'F' : code[1] == 'i' ? 'I' : code[1] == 'u' ? 'U' : '?';
      // NumPy has no bfloat16, so ml_dtypes saves it as two opaque bytes.
      type = find_unwidened_type(code.ends_with("b1")   ? "BOOL"
                                 : code.ends_with("V2") ? "BF16"
                                                        : text(kind, 8 * (code[2] - '0')));
    }
    if (type != nullptr) return *type;
    fail("its type ", json_string(std::string(code.substr(0, 16))),
         " is not supported; convert the array with astype(\"float32\") or astype(\"int64\")");
  }

  [[nodiscard]] Shape read_shape() const {
    const std::string_view tuple = field("shape");
    Shape shape;
    bool in_number = false;
    for (std::size_t i = 1; tuple[0] == '(' && i < tuple.size(); ++i) {
      const char letter = tuple[i];
      if (letter == ')') {
        check_shape("its size is absurd", shape);
        return shape;
      }
      const bool was_in_number = std::exchange(in_number, letter >= '0' && letter <= '9');
      // Python 2 wrote an L after each size.
      if (letter == ',' || letter == ' ' || letter == 'L') continue;
      if (!was_in_number) shape.push_back(0);
      if (!in_number || shape[-1] > Index{1} << 58U) break;
      shape[-1] = shape[-1] * 10 + (letter - '0');
    }
    fail("the shape in its header is damaged");
  }

  [[nodiscard]] Shape strides(const Shape& shape) const {
    const std::string_view fortran = field("fortran_order");
    Shape steps = row_major_strides(shape);
    if (fortran.starts_with("False")) return steps;
    check(fortran.starts_with("True"), "the fortran_order in its header is damaged");
    if (shape.numel() == 0) return steps;
    for (int d = 0; d < shape.rank(); ++d) steps[d] = d == 0 ? 1 : steps[d - 1] * shape[d - 1];
    return steps;
  }

  std::FILE* file_ = nullptr;
  std::uint64_t left_ = 0;
  std::string header_;
};

TINYTENSOR_DEFINE RawTensor read_npy(const std::filesystem::path& path, DType wanted) {
  try {
    return NpyReader(path).read(wanted);
  } catch (const Error& error) {
    fail("cannot load \"", path.native(), "\": ", error.what());
  }
}

TINYTENSOR_DEFINE_COLD void write_npy(const std::filesystem::path& path, const RawTensor& tensor) {
  check(tensor.defined(), "save_npy: the tensor is undefined");
  const RawTensor host = on_host(tensor);
  const DTypeInfo& type = info_of(host.dtype);
  // NumPy's letter for a kind is the first of its name: float, int, uint or bool.
  const char kind = host.dtype == DType::bfloat16 ? 'V' : type.name[0];
  std::string header = text("{'descr': '", type.bytes == 1 ? '|' : '<', kind, type.bytes,
                            "', 'fortran_order': False, 'shape': (");
  for (const Index size : host.shape) header += text(size, ", ");
  header += ")}";
  // The elements start at a multiple of 64 bytes, and 10 bytes come before the header.
  header.append(63 - (10 + header.size()) % 64, ' ') += '\n';
  const auto length = static_cast<std::uint16_t>(header.size());

  AtomicFile file(path);
  file.write(text(npy_magic, '\1', '\0'));
  file.write(&length, sizeof length);
  file.write(header);
  file.write(host.data(), host.byte_count());
  file.commit();
}

}  // namespace tinytensor::detail
