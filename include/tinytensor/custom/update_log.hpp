// Keeps what custom ops overwrote in the inputs that they update, so that a check can see it.
//
// Only the first calls after a test are kept, since a loop must not pay for a copy at each step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/locks.hpp"
#include "tinytensor/custom/layouts.hpp"

namespace tinytensor::detail {

/// The process has one of these, which `Lock::outside_calls` guards.
class UpdateLog {
 public:
  struct Entry {
    RawTensor target;
    RawTensor before;
    /// Those of the target's storage.
    std::uint64_t version_before = 0;
    std::uint64_t version_after = 0;
    bool used_by_last_test = false;
  };

  /// Whether there is room for one more call that updates this many bytes. If so, it is taken.
  static bool reserve(std::size_t bytes) {
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    UpdateLog& log = instance();
    if (std::exchange(log.tested_, false)) log.start_again();
    if (log.calls_ == most_calls || bytes > most_bytes - log.bytes_) return false;
    ++log.calls_;
    log.bytes_ += bytes;
    return true;
  }

  static void add(Entry entry) {
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    instance().entries_.push_back(std::move(entry));
  }

  static void begin_test() {
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    instance().tested_ = true;
    for (Entry& entry : instance().entries_) entry.used_by_last_test = false;
  }

  /// A copy of `tensor`, with the same strides and offset, as it was when its storage had
  /// `version`. Undefined unless every write since then is in the log.
  TINYTENSOR_COLD static RawTensor as_of(const RawTensor& tensor, std::uint64_t version) {
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    List<Entry>& entries = instance().entries_;
    List<std::size_t> undone;
    Index end = end_of(tensor);
    std::uint64_t reached = tensor.version();
    for (std::size_t i = entries.size(); i-- > 0;) {
      Entry& entry = entries[i];
      if (entry.target.storage != tensor.storage || entry.version_after <= version) continue;
      // Two inputs of one call may lie in one storage, and then have the same versions.
      if (entry.version_after != reached && entry.version_before != reached) return {};
      reached = entry.version_before;
      entry.used_by_last_test = true;
      end = std::max(end, end_of(entry.target));
      undone.push_back(i);
    }
    if (undone.empty() || reached != version) return {};
    const RawTensor memory = clone(tensor.view({end}, {1}, -tensor.offset));
    const auto in_memory = [&](const RawTensor& like) {
      return memory.view(like.shape, like.strides, like.offset);
    };
    for (const std::size_t i : undone) copy_into(in_memory(entries[i].target), entries[i].before);
    return in_memory(tensor);
  }

 private:
  static constexpr std::size_t most_calls = 256;
  static constexpr std::size_t most_bytes = std::size_t{64} << 20U;

  /// It is never destroyed, since a kernel may run while the program's statics are.
  TINYTENSOR_EXPORT static UpdateLog& instance() {
    static constinit UpdateLog* log = nullptr;
    if (log == nullptr) log = new UpdateLog;
    return *log;
  }

  static Index end_of(const RawTensor& tensor) {
    const RawTensor span = span_of(tensor);
    return span.offset + span.numel();
  }

  /// The graph of the last test may grow and be tested again, so what that needed stays.
  TINYTENSOR_COLD void start_again() {
    List<Entry> needed;
    for (Entry& entry : entries_) {
      if (entry.used_by_last_test) needed.push_back(std::move(entry));
    }
    entries_ = std::move(needed);
    calls_ = bytes_ = 0;
  }

  List<Entry> entries_;
  /// What has been reserved since the last test.
  std::size_t calls_ = 0;
  std::size_t bytes_ = 0;
  bool tested_ = false;
};

}  // namespace tinytensor::detail
