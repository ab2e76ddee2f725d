// A count for each of some strings.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/core/list.hpp"
#include "tinytensor/record/hashes.hpp"

namespace tinytensor::detail::record {

/// `tally[key]++ == 0` is true the first time that a key is met. It is a small hash table, which
/// compiles to a fraction of the code of a `std::map`.
class Tally {
 public:
  Tally() = default;
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  TINYTENSOR_COLD ~Tally() = default;

  /// A new key starts at 0. The reference is valid until the next call.
  TINYTENSOR_COLD std::size_t& operator[](std::string_view key) {
    if (2 * keys_.size() >= slots_.size()) {
      slots_ = List<std::size_t>(4 * slots_.size() + 16);
      for (std::size_t i = 0; i < keys_.size(); ++i) slot_of(keys_[i]) = i + 1;
    }
    std::size_t& slot = slot_of(key);
    if (slot == 0) {
      keys_.push_back(std::string(key));
      counts_.push_back(0);
      slot = keys_.size();
    }
    return counts_[slot - 1];
  }

  /// The number of keys.
  [[nodiscard]] std::size_t size() const { return keys_.size(); }

 private:
  TINYTENSOR_COLD std::size_t& slot_of(std::string_view key) {
    std::size_t at = hash_bytes(0, key.data(), key.size()) % slots_.size();
    while (slots_[at] != 0 && keys_[slots_[at] - 1] != key) at = (at + 1) % slots_.size();
    return slots_[at];
  }

  List<std::string> keys_;
  List<std::size_t> counts_;
  /// Positions in those lists, counted from 1; 0 is a free slot.
  List<std::size_t> slots_;
};

}  // namespace tinytensor::detail::record
