// Builds the JSON of a record.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/core/error.hpp"
#include "tinytensor/io/json_string.hpp"

namespace tinytensor::detail::record {

/// A JSON object or array. Members with no content are left out.
class JsonList {
 public:
  TINYTENSOR_COLD void add(std::string_view json) {
    if (!items_.empty()) items_ += ',';
    items_ += json;
  }

  TINYTENSOR_COLD void add(std::string_view key, std::string_view json) {
    if (json.empty()) return;
    add(json_string(key));
    (items_ += ':') += json;
  }

  TINYTENSOR_COLD void add_string(std::string_view key, std::string_view value) {
    if (!value.empty()) add(key, json_string(value));
  }

  /// Adds all the members of `other`.
  void extend(const JsonList& other) {
    if (!other.items_.empty()) add(other.items_);
  }

  /// Both are empty, without brackets, if there is no member.
  [[nodiscard]] std::string object() const { return enclosed('{', '}'); }
  [[nodiscard]] std::string array() const { return enclosed('[', ']'); }

 private:
  [[nodiscard]] TINYTENSOR_COLD std::string enclosed(char opener, char closer) const {
    return items_.empty() ? items_ : text(opener, items_, closer);
  }

  std::string items_;
};

}  // namespace tinytensor::detail::record
