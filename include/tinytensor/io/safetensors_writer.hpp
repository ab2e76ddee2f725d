// Writes tensors in the safetensors format, holding at most one row-major copy at a time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/io/atomic_file.hpp"
#include "tinytensor/io/header_limits.hpp"
#include "tinytensor/io/json_string.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::string_view safetensors_name(DType dtype) {
  return dtype == DType::float32   ? "F32"
         : dtype == DType::float64 ? "F64"
         : dtype == DType::int64   ? "I64"
                                   : "BOOL";
}

/// What the header says of a tensor that starts `offset` bytes after the first one.
TINYTENSOR_COLD inline std::string safetensors_entry(DType dtype, const Shape& shape,
                                                     std::size_t offset) {
  const std::size_t bytes = static_cast<std::size_t>(shape.numel()) * size_of(dtype);
  return text(R"({"dtype":")", safetensors_name(dtype), R"(","shape":)", shape,
              R"(,"data_offsets":[)", offset, ',', offset + bytes, "]}");
}

/// The caller gives each tensor and each piece of metadata a name of its own.
class SafetensorsWriter {
 public:
  TINYTENSOR_COLD void add(std::string_view name, const RawTensor& tensor) {
    check(tensor.defined(), "cannot save \"", name, "\": the tensor is undefined");
    check(name != "__metadata__", "cannot save a tensor as \"__metadata__\": the name is reserved");
    entries_.push_back({json_string(name), tensor});
  }

  TINYTENSOR_COLD void add_metadata(std::string_view key, std::string_view value) {
    metadata_ += text(metadata_.empty() ? "" : ",", json_string(key), ':', json_string(value));
  }

  TINYTENSOR_COLD void write(AtomicFile& file) const {
    const std::string json = header();
    const std::uint64_t length = json.size();
    check(length <= max_header_bytes, "save_safetensors: the names and metadata take ", length,
          " bytes, and no file with more than ", max_header_bytes, " can be read");
    file.write(&length, sizeof length);
    file.write(json);
    for (const Entry* entry : widest_first()) {
      const RawTensor host = on_host(entry->tensor);
      file.write(host.data(), host.byte_count());
    }
  }

 private:
  struct Entry {
    std::string quoted_name;
    RawTensor tensor;
  };

  // In this order every tensor starts at a multiple of its element's size.
  [[nodiscard]] List<const Entry*> widest_first() const {
    List<const Entry*> order;
    for (const std::size_t bytes : {8U, 4U, 1U}) {
      for (const Entry& entry : entries_) {
        if (size_of(entry.tensor.dtype) == bytes) order.push_back(&entry);
      }
    }
    return order;
  }

  [[nodiscard]] TINYTENSOR_COLD std::string header() const {
    std::string json = metadata_.empty() ? "{" : text(R"({"__metadata__":{)", metadata_, '}');
    std::size_t offset = 0;
    for (const Entry* entry : widest_first()) {
      const RawTensor& tensor = entry->tensor;
      json += text(json.size() > 1 ? "," : "", entry->quoted_name, ':',
                   safetensors_entry(tensor.dtype, tensor.shape, offset));
      offset += tensor.byte_count();
    }
    json += '}';
    json.resize((json.size() + 7) / 8 * 8, ' ');
    return json;
  }

  List<Entry> entries_;
  std::string metadata_;
};

}  // namespace tinytensor::detail
