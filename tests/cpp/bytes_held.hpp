// Counts the memory of tensors, for the tests of what a graph keeps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <tinytensor.hpp>
#include <tinytensor/core/buffer_cache.hpp>
#include <tinytensor/core/timing.hpp>

/// The bytes in tensors of at least 16 KiB, beyond those that there were when it was made. It sees
/// nothing under AddressSanitizer, where tensors do not come from the buffer cache.
class BytesHeld final : tinytensor::detail::TimeKeeper {
 public:
  [[nodiscard]] std::int64_t now() const { return in_use() - at_first_; }
  /// The most that there were before or after any op or backward rule.
  [[nodiscard]] std::int64_t peak() const { return peak_; }

 private:
  static std::int64_t in_use() {
    return static_cast<std::int64_t>(tinytensor::detail::buffer_cache().lent_bytes());
  }

  void start(std::string_view /*op*/, std::string_view /*phase*/) override { stop(); }
  void stop() noexcept override { peak_ = std::max(peak_, now()); }

  std::int64_t at_first_ = in_use();
  std::int64_t peak_ = 0;
};
