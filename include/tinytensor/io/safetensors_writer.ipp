// Defines what safetensors_writer.hpp declares.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "tinytensor/io/atomic_file.hpp"
#include "tinytensor/io/header_limits.hpp"
#include "tinytensor/io/json_string.hpp"
#include "tinytensor/io/safetensors_writer.hpp"

namespace tinytensor::detail {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

TINYTENSOR_DEFINE_COLD std::string safetensors_entry(DType dtype, const Shape& shape,
                                                     std::size_t offset) {
  const std::size_t bytes = static_cast<std::size_t>(shape.numel()) * size_of(dtype);
  return text(R"({"dtype":")", info_of(dtype).safetensors_name, R"(","shape":)", shape,
              R"(,"data_offsets":[)", offset, ',', offset + bytes, "]}");
}

/// Visits the tensors in the file's order, in which each starts at a multiple of its element size.
template <class Visit>
void for_each_widest_first(const StateDict& tensors, const Visit& visit) {
  for (std::size_t bytes = max_element_bytes; bytes > 0; bytes /= 2) {
    for (const auto& [name, tensor] : StateDictAccess::entries(tensors)) {
      if (size_of(tensor.dtype) == bytes) visit(name, tensor);
    }
  }
}

inline std::string safetensors_header(const StateDict& tensors) {
  check(std::max(tensors.size(), tensors.metadata.size()) <= max_header_entries,
        "save_safetensors: a file can hold at most ", max_header_entries,
        " tensors, and as many metadata entries");
  check(!tensors.contains("__metadata__"),
        "cannot save a tensor as \"__metadata__\": the name is reserved");
  const auto quoted = [](const std::string& name) {
    std::string json = json_string(name);
    check(is_utf8(name), "save_safetensors: ", json, " is not valid UTF-8");
    return json;
  };
  std::string metadata;
  for (const auto& [key, value] : tensors.metadata) {
    metadata += text(metadata.empty() ? "" : ",", quoted(key), ':', quoted(value));
  }
  std::string json = metadata.empty() ? "{" : text(R"({"__metadata__":{)", metadata, '}');
  std::size_t offset = 0;
  for_each_widest_first(tensors, [&](const std::string& name, const RawTensor& tensor) {
    json += text(json.size() > 1 ? "," : "", quoted(name), ':',
                 safetensors_entry(tensor.dtype, tensor.shape, offset));
    offset += tensor.byte_count();
  });
  json += '}';
  json.resize((json.size() + 7) / 8 * 8, ' ');
  check(json.size() <= max_header_bytes, "save_safetensors: the names and metadata take ",
        json.size(), " bytes, and no file with more than ", max_header_bytes, " can be read");
  return json;
}

TINYTENSOR_DEFINE_COLD void write_safetensors(const std::filesystem::path& path,
                                              const StateDict& tensors) {
  const std::string header = safetensors_header(tensors);
  const std::uint64_t length = header.size();
  AtomicFile file(path);
  file.write(&length, sizeof length);
  file.write(header);
  for_each_widest_first(tensors, [&](const std::string& /*name*/, const RawTensor& tensor) {
    const RawTensor host = on_host(tensor);
    file.write(host.data(), host.byte_count());
  });
  file.sync();
  file.commit();
}

}  // namespace tinytensor::detail
