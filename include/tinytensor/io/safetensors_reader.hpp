// Reads a safetensors file. The whole header is checked before any tensor is allocated.
#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/io/header_limits.hpp"
#include "tinytensor/io/json_reader.hpp"
#include "tinytensor/io/stored_types.hpp"
#include "tinytensor/state/state_dict.hpp"

namespace tinytensor::detail {

/// What a file that starts with these bytes is, and what to do about it; or nothing.
constexpr std::string_view other_format(std::string_view start) {
  const bool pickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  if (pickle || start.starts_with("PK\3\4")) {
    return "it is a pickle or zip archive, such as torch.save writes. Convert it with\n"
           "  python -c \"import sys, torch, safetensors.torch as s; "
           "s.save_file({k: v.contiguous().clone() for k, v in "
           "torch.load(sys.argv[1], 'cpu', weights_only=True).items()}, sys.argv[2])\" "
           "IN.pt OUT.safetensors";
  }
  if (start.starts_with("\x1f\x8b")) return "it is compressed; unpack it with gunzip";
  if (start.starts_with("version ")) return "it is a Git LFS pointer; run git lfs pull";
  if (start.starts_with('<')) return "it is a web page; the download probably failed";
  if (start.starts_with("GGUF")) return "it is a GGUF file, not a safetensors file";
  return {};
}

/// Its errors give only the reason; `load_safetensors` adds the file's name.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path) {
    std::error_code error;
    size_ = std::filesystem::file_size(path, error);
    check(!error, error.message());
    file_ = std::fopen(path.c_str(), "rb");
    if (file_ == nullptr) fail(std::generic_category().message(errno));
  }

  SafetensorsReader(const SafetensorsReader&) = delete;
  SafetensorsReader& operator=(const SafetensorsReader&) = delete;
  ~SafetensorsReader() { std::fclose(file_); }

  StateDict read() && {
    for (Entry* entry : read_header()) read_tensor(*entry);
    return collect();
  }

  /// In place of `read`: tensors that have a shape and a type, but no elements to read.
  template <class = void>
  StateDict outline() {
    for (Entry* entry : read_header()) {
      entry->tensor = RawTensor::allocate(entry->type->read_as, {}, Device::cpu())
                          .view(entry->shape, filled(entry->shape.rank(), 0));
    }
    return collect();
  }

  /// Reads the tensor at this position of the `outline`.
  template <class = void>
  RawTensor read_one(std::size_t position) {
    Entry& entry = entries_[position];
    check(std::fseek(file_, static_cast<long>(data_start_) + entry.begin, SEEK_SET) == 0,
          "it cannot be read out of order");
    read_tensor(entry);
    return std::exchange(entry.tensor, {});
  }

 private:
  struct Entry {
    std::string name;
    const StoredType* type = nullptr;
    Shape shape;
    Index begin = 0;
    Index end = 0;
    RawTensor tensor;
  };

  /// Returns the entries in the order of their elements in the file.
  List<Entry*> read_header() {
    const std::uint64_t header_bytes = read_header_size();
    JsonReader json(file_, header_bytes);
    json.object([&](const std::string& name) {
      name == "__metadata__" ? read_metadata(json) : read_entry(json, name);
    });
    json.end();
    data_start_ = 8 + header_bytes;
    return check_offsets(size_ - data_start_);
  }

  StateDict collect() {
    for (const Entry& entry : entries_) {
      check(!result_.contains(entry.name), "it lists \"", entry.name, "\" twice");
      StateDictAccess::put(result_, entry.name, entry.tensor);
    }
    return std::move(result_);
  }

  void read_bytes(void* data, std::size_t bytes) {
    check(std::fread(data, 1, bytes, file_) == bytes, "it ended while it was being read");
  }

  std::uint64_t read_header_size() {
    std::array<char, 8> start{};
    check(size_ >= start.size(), "it has only ", size_, " bytes, too few for a safetensors file");
    read_bytes(start.data(), start.size());
    std::uint64_t bytes = 0;
    std::memcpy(&bytes, start.data(), start.size());
    // A true header size can begin like another format, so only an absurd one is looked into.
    if (bytes > max_header_bytes) {
      const std::string_view other = other_format({start.data(), start.size()});
      check(other.empty(), other);
      fail("it is damaged or not a safetensors file: its header would have ", bytes,
           " bytes, and the limit is ", max_header_bytes);
    }
    check(bytes <= size_ - 8, "it is truncated: its header has ", bytes, " bytes, but only ",
          size_ - 8, " follow");
    return bytes;
  }

  void read_metadata(JsonReader& json) {
    if (json.null()) return;
    json.object([&](const std::string& key) {
      result_.metadata[key] = json.string();
      check(result_.metadata.size() <= max_header_entries, "it has more than ", max_header_entries,
            " metadata entries");
    });
  }

  void read_entry(JsonReader& json, const std::string& name) {
    check(entries_.size() < max_header_entries, "it has more than ", max_header_entries,
          " tensors");
    entries_.push_back({});
    Entry& entry = entries_.back();
    entry.name = name;
    try {
      read_fields(json, entry);
    } catch (const Error& error) {
      fail("tensor ", json_string(name), ": ", error.what());
    }
  }

  static void read_fields(JsonReader& json, Entry& entry) {
    int shapes = 0;
    int offsets = 0;
    json.object([&](const std::string& key) {
      if (key == "dtype") {
        entry.type = find_type(json.string());
      } else if (key == "shape") {
        ++shapes;
        json.array([&] { entry.shape.push_back(json.count()); });
      } else if (key == "data_offsets") {
        json.array([&] { (offsets++ == 0 ? entry.begin : entry.end) = json.count(); });
      } else {
        json.skip();
      }
    });
    check(entry.type != nullptr && shapes == 1 && offsets == 2,
          "it needs a dtype, one shape and two data_offsets");
    check_shape("its size is absurd", entry.shape);
    const Index bytes = entry.shape.numel() * entry.type->bytes;
    check(entry.end - entry.begin == bytes, entry.type->name, ' ', entry.shape, " takes ", bytes,
          " bytes, but its offsets are ", entry.begin, " and ", entry.end);
  }

  static const StoredType* find_type(const std::string& name) {
    const StoredType* const type = find_unwidened_type(name);
    if (type == nullptr) fail("the type ", json_string(name), " is not supported");
    return type;
  }

  /// For `std::qsort`. `std::sort` would be instantiated in programs that read no file, too.
  static int by_offsets(const void* left, const void* right) {
    const Entry& a = **static_cast<const Entry* const*>(left);
    const Entry& b = **static_cast<const Entry* const*>(right);
    if (a.begin != b.begin) return a.begin < b.begin ? -1 : 1;
    return a.end == b.end ? 0 : a.end < b.end ? -1 : 1;
  }

  /// The tensors must cover the data exactly, which also bounds what is allocated.
  List<Entry*> check_offsets(std::uint64_t data_bytes) {
    List<Entry*> order(entries_.size());
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = &entries_[i];
    if (!order.empty()) std::qsort(order.data(), order.size(), sizeof(void*), &by_offsets);
    Index covered = 0;
    for (const Entry* entry : order) {
      check(entry->begin == covered, "tensor \"", entry->name, "\" starts at byte ", entry->begin,
            " of the data, not ", covered,
            entry->begin < covered ? ", so it overlaps another" : ", so there is a gap");
      covered = entry->end;
    }
    const auto needed = static_cast<std::uint64_t>(covered);
    check(needed == data_bytes, needed > data_bytes ? "it is truncated" : "it is too long",
          ": its tensors take ", needed, " bytes, and ", data_bytes, " follow the header");
    return order;
  }

  void read_tensor(Entry& entry) {
    entry.tensor = RawTensor::allocate(entry.type->read_as, entry.shape, Device::cpu());
    void* data = entry.tensor.mutable_data();
    read_bytes(data, static_cast<std::size_t>(entry.end - entry.begin));
    if (entry.type->widen) entry.type->widen(data, static_cast<std::size_t>(entry.shape.numel()));
  }

  std::FILE* file_ = nullptr;
  std::uint64_t size_ = 0;
  std::uint64_t data_start_ = 0;
  List<Entry> entries_;
  StateDict result_;
};

}  // namespace tinytensor::detail
