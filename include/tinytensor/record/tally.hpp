// A count for each of some strings.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

namespace tinytensor::detail::record {

/// `tally[key]++ == 0` is true the first time that a key is met.
class Tally {
 public:
  /// A new key starts at 0.
  [[gnu::cold]] std::size_t& operator[](std::string_view key) {
    return counts_.insert({std::string(key), 0}).first->second;
  }

  /// The number of keys.
  [[nodiscard]] std::size_t size() const { return counts_.size(); }

 private:
  std::map<std::string, std::size_t> counts_;
};

}  // namespace tinytensor::detail::record
