// Writes a record's tensors to its file as they come, and the same bytes only once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/io/atomic_file.hpp"
#include "tinytensor/io/safetensors_writer.hpp"
#include "tinytensor/record/hashes.hpp"
#include "tinytensor/record/json_list.hpp"
#include "tinytensor/record/tally.hpp"

namespace tinytensor::detail::record {

/// Nothing that is stored is kept in memory. The caller gives each tensor a key of its own.
class TensorStore {
 public:
  /// The header comes first in the file but is known last, so room is left for it: a 256th of
  /// `expected_bytes`. If that is too little, the tensors are moved along the file, which is cheap
  /// because they are then small beside the header.
  TINYTENSOR_COLD TensorStore(AtomicFile& file, std::size_t expected_bytes)
      : file_(file), room_(std::min(expected_bytes / 2048 * 8, most_room)) {}

  /// Returns `key`, or that of an equal tensor that is stored already.
  TINYTENSOR_COLD std::string store(const std::string& key, const RawTensor& tensor) {
    const std::size_t place = find_or_write(key, on_host(tensor), /*any_shape=*/is_large(tensor));
    if (entries_[place].shape == tensor.shape) return entries_[place].key;
    add_view(key, place, tensor.shape, row_major_strides(tensor.shape), 0);
    return key;
  }

  /// Stores a node's value, always under `key`. A large view of an earlier value is only described.
  /// `memory` is the same for a value and its views, and for nothing else.
  TINYTENSOR_COLD void store_value(const std::string& key, const RawTensor& value,
                                   const void* memory) {
    const std::string address = text(reinterpret_cast<std::uintptr_t>(memory));
    std::size_t& base = bases_[address];
    std::size_t& base_offset = base_offsets_[address];
    const Index offset = value.offset - static_cast<Index>(base_offset);
    const bool is_view = base != 0 && covers(entries_[base - 1], value, offset);
    if (is_view && is_large(value))
      return add_view(key, base - 1, value.shape, value.strides, offset);
    const RawTensor host = on_host(value);
    const std::size_t place = is_large(value) ? find_or_write(key, host, true) : write(key, host);
    if (entries_[place].key != key) {
      add_view(key, place, value.shape, row_major_strides(value.shape), 0);
    }
    if (is_view || !value.is_contiguous()) return;
    base = place + 1;
    base_offset = static_cast<std::size_t>(value.offset);
  }

  /// Defines `key` as a tensor of `shape` that holds the stored tensor `content` in `part`, and
  /// zeros elsewhere. `rank` is the content's, which after a `select` is one less than `shape`'s.
  TINYTENSOR_COLD void add_part(std::string_view key, const Shape& shape, PartOfTensor part,
                                std::string_view content, int rank) {
    Shape strides = row_major_strides(shape);
    const Index offset = part.first * strides[part.dim];
    strides[part.dim] *= part.step;
    parts_.add(key, window(content, shape,
                           rank < shape.rank() ? erased(strides, part.dim) : strides, offset));
  }

  /// Adds the tables that define the keys which are not in the file itself.
  void describe(JsonList& graph) const {
    graph.add("views", views_.object());
    graph.add("parts", parts_.object());
  }

  /// A hash of every stored tensor's bytes.
  [[nodiscard]] std::uint64_t hash() const { return hash_; }

  /// The header for what has been stored. `metadata` is a JSON object.
  [[nodiscard]] TINYTENSOR_COLD std::string header(std::string_view metadata) const {
    JsonList json;
    json.add("__metadata__", metadata);
    for (const Entry& entry : entries_) {
      json.add(entry.key, safetensors_entry(entry.dtype, entry.shape, entry.start));
    }
    return json.object();
  }

  TINYTENSOR_COLD void finish(std::string header) {
    header.resize(std::max((header.size() + 15) / 8 * 8, room_) - 8, ' ');
    const std::uint64_t length = header.size();
    if (8 + length > room_) move_tensors_to(8 + length);
    file_.write_at(0, &length, sizeof length);
    file_.write_at(8, header.data(), header.size());
  }

 private:
  struct Entry {
    std::string key;
    DType dtype;
    Shape shape;
    std::size_t start;  // in bytes from the first tensor
  };

  static constexpr std::size_t most_room = std::size_t{16} << 20U;
  static constexpr std::size_t chunk = std::size_t{256} << 10U;

  /// For a smaller tensor, a view would save little, and make the file harder to read by hand.
  static bool is_large(const RawTensor& tensor) { return tensor.byte_count() >= 4096; }

  /// Whether all of `value` lies inside `entry`, if its first element is at `offset` there.
  static bool covers(const Entry& entry, const RawTensor& value, Index offset) {
    Index last = offset;
    bool forwards = last >= 0 && entry.dtype == value.dtype;
    for (int d = 0; d < value.shape.rank(); ++d) {
      forwards = forwards && value.strides[d] >= 0;
      last += (value.shape[d] - 1) * value.strides[d];
    }
    return forwards && last < entry.shape.numel();
  }

  TINYTENSOR_COLD static std::string window(std::string_view of, const Shape& shape,
                                            const Shape& strides, Index offset) {
    return text(R"({"of":)", json_string(of), R"(,"shape":)", shape, R"(,"strides":)", strides,
                R"(,"offset":)", offset, '}');
  }

  TINYTENSOR_COLD void add_view(std::string_view key, std::size_t place, const Shape& shape,
                                const Shape& strides, Index offset) {
    views_.add(key, window(entries_[place].key, shape, strides, offset));
  }

  /// The place of an entry with the bytes of `host`, which is a new one if there was none.
  TINYTENSOR_COLD std::size_t find_or_write(const std::string& key, const RawTensor& host,
                                            bool any_shape) {
    const std::uint64_t hash = hash_bytes(0, host.data(), host.byte_count());
    std::size_t& known =
        entries_by_hash_[text(hash, host.dtype, any_shape ? Shape{host.numel()} : host.shape)];
    if (known == 0 || !holds(entries_[known - 1], host)) known = write(key, host, hash) + 1;
    return known - 1;
  }

  /// Reads the entry back, so that two tensors with one hash cannot be taken for each other.
  [[nodiscard]] TINYTENSOR_COLD bool holds(const Entry& entry, const RawTensor& host) const {
    const std::string_view wanted(static_cast<const char*>(host.data()), host.byte_count());
    std::string stored;
    for (std::size_t at = 0; at < wanted.size(); at += chunk) {
      stored.resize(std::min(chunk, wanted.size() - at));
      file_.read_at(room_ + entry.start + at, stored.data(), stored.size());
      if (stored != wanted.substr(at, chunk)) return false;
    }
    return true;
  }

  std::size_t write(const std::string& key, const RawTensor& host) {
    return write(key, host, hash_bytes(0, host.data(), host.byte_count()));
  }

  TINYTENSOR_COLD std::size_t write(const std::string& key, const RawTensor& host,
                                    std::uint64_t hash) {
    // A tensor starts at a multiple of its element's size, and safetensors allows no gaps.
    if (const std::size_t over = size_ % size_of(host.dtype); over != 0) {
      const std::uint64_t zeros = 0;
      const auto missing = static_cast<Index>(size_of(host.dtype) - over);
      append({text("padding ", size_), DType::boolean, {missing}, size_}, &zeros);
    }
    append({key, host.dtype, host.shape, size_}, host.data());
    hash_ = RandomStream::mix(hash_ + hash);
    return entries_.size() - 1;
  }

  TINYTENSOR_COLD void append(const Entry& entry, const void* data) {
    const std::size_t bytes = static_cast<std::size_t>(entry.shape.numel()) * size_of(entry.dtype);
    file_.write_at(room_ + size_, data, bytes);
    size_ += bytes;
    entries_.push_back(entry);
  }

  TINYTENSOR_COLD void move_tensors_to(std::size_t start) {
    std::string bytes;
    for (std::size_t left = size_; left > 0;) {
      bytes.resize(std::min(chunk, left));
      left -= bytes.size();
      file_.read_at(room_ + left, bytes.data(), bytes.size());
      file_.write_at(start + left, bytes.data(), bytes.size());
    }
  }

  AtomicFile& file_;
  std::size_t room_;
  std::size_t size_ = 0;
  std::uint64_t hash_ = 0;
  List<Entry> entries_;
  /// Positions in `entries_`, counted from 1; 0 stands for none.
  Tally entries_by_hash_;
  /// By memory, the position of the last row-major value stored from it, and where that begins in
  /// the memory. Later values may be views of it.
  Tally bases_, base_offsets_;
  JsonList views_, parts_;
};

}  // namespace tinytensor::detail::record
