// Carries a case's runs out of the process that made them, also if that dies.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstring>
#include <new>
#include <string>
#include <string_view>

#include "tinytensor/custom/layouts.hpp"
#include "tinytensor/custom/sweep/case.hpp"

namespace tinytensor::detail::sweeping {

/// Memory that a child shares with its parent. It is only ever appended to.
template <class = void>
class Outbox {
 public:
  struct Status {
    /// It says `crashed` until the runner, or a signal handler, knows better.
    Ending ending = Ending::crashed;
    bool in_backward = false;
    /// Whether the run breaks a promise to the kernel, so that only a stray access counts.
    bool is_unfair = false;
    int signal = 0;
    double slowest = 0;
    std::size_t used = 0;
    std::size_t fault_size = 0;
    char fault[1024] = {};
  };

  explicit Outbox(std::size_t most_bytes)
      : room_(most_bytes + (std::size_t{64} << 10U)),
        memory_(::mmap(nullptr, sizeof(Status) + room_, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    check(memory_ != MAP_FAILED, "generate_kernel_test: cannot map ", room_, " bytes");
    new (memory_) Status;
  }
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox() { ::munmap(memory_, sizeof(Status) + room_); }

  [[nodiscard]] Status& status() const { return *static_cast<Status*>(memory_); }

  void end(Ending ending, std::string_view fault = "") const {
    status().fault_size = fault.copy(status().fault, sizeof(Status::fault));
    status().ending = ending;
  }

  void start_run(std::string_view setting) const {
    append({new_run, setting.size()}, setting.data());
  }

  /// `member` is a JSON key and its value.
  void add_to_setting(std::string_view member) const {
    append({more_setting, member.size()}, member.data());
  }

  /// `host` is row-major. Null stands for what the first run had in this slot.
  void add(std::size_t slot, const RawTensor* host) const {
    if (host == nullptr) return append({slot, 0, true}, nullptr);
    append({slot, host->byte_count(), false, host->dtype, host->shape}, host->data());
  }

  void read_into(Case& each, const Slots& slots) const {
    List<RawTensor> first(slots.count());
    for (std::size_t at = 0; at < status().used;) {
      Entry entry{};
      std::memcpy(static_cast<void*>(&entry), entries() + at, sizeof entry);
      const char* const data = entries() + at + sizeof entry;
      at += sizeof entry + entry.bytes;
      if (entry.slot == new_run) {
        each.runs.push_back({std::string(data, entry.bytes), List<RawTensor>(slots.count())});
        continue;
      }
      if (entry.slot == more_setting) {
        each.runs.back().setting.insert(1, text(std::string_view(data, entry.bytes), ','));
        continue;
      }
      RawTensor& tensor = each.runs.back().tensors[entry.slot];
      tensor = entry.is_as_first ? first[entry.slot]
                                 : RawTensor::allocate(entry.dtype, entry.shape, Device::cpu());
      if (entry.bytes > 0) std::memcpy(tensor.mutable_data(), data, entry.bytes);
      if (!first[entry.slot].defined()) first[entry.slot] = tensor;
      each.bytes += entry.bytes;
    }
    each.ending = status().ending;
    each.in_backward = status().in_backward;
    each.fault.assign(status().fault, status().fault_size);
  }

 private:
  static constexpr std::size_t new_run = ~std::size_t{0};
  static constexpr std::size_t more_setting = new_run - 1;

  struct Entry {
    std::size_t slot = 0;
    std::size_t bytes = 0;
    bool is_as_first = false;
    DType dtype = DType::float32;
    Shape shape{};
  };

  [[nodiscard]] char* entries() const { return static_cast<char*>(memory_) + sizeof(Status); }

  void append(const Entry& entry, const void* data) const {
    std::size_t& used = status().used;
    if (used + sizeof entry + entry.bytes > room_) throw TooLarge{};
    std::memcpy(entries() + used, &entry, sizeof entry);
    if (data != nullptr) std::memcpy(entries() + used + sizeof entry, data, entry.bytes);
    used += sizeof entry + entry.bytes;
  }

  std::size_t room_;
  void* memory_;
};

}  // namespace tinytensor::detail::sweeping
