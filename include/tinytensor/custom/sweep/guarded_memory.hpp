// Memory that shows a kernel's stray reads and writes: it lies between poison and closed pages.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include "tinytensor/custom/kernel_guards.hpp"
#include "tinytensor/custom/sweep/case.hpp"

namespace tinytensor::detail::sweeping {

struct Placement {
  /// Whether the memory ends at a closed page, as nearly as `alignment` allows.
  bool at_end = false;
  std::size_t alignment = 1;
  /// Otherwise it starts this many bytes after one.
  std::size_t shift = 0;
};

/// A GPU has no closed pages, so its blocks have only the poisoned margins.
template <class = void>
class Block final : public Counted {
 public:
  Block(std::size_t size, Device device, Placement place, int margin_byte, std::string label)
      : name(std::move(label)), bytes(size), device_(device), margin_byte_(margin_byte) {
    if (device.is_cuda()) {
      open_bytes_ = bytes + place.shift + 2 * device_margin;
      open_ = static_cast<char*>(table_for(device).allocate(device.index(), open_bytes_));
      data = open_ + device_margin + place.shift;
    } else {
      open_bytes_ = (bytes + place.shift + page_ - 1) / page_ * page_;
      void* const all =
          ::mmap(nullptr, open_bytes_ + 2 * closed, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (all == MAP_FAILED) throw TooLarge{};
      open_ = static_cast<char*>(all) + closed;
      if (open_bytes_ > 0 && ::mprotect(open_, open_bytes_, PROT_READ | PROT_WRITE) != 0) {
        ::munmap(all, open_bytes_ + 2 * closed);
        throw TooLarge{};
      }
      data = open_ + (place.at_end ? (open_bytes_ - bytes) / place.alignment * place.alignment
                                   : place.shift);
    }
    fill(open_, before(), margin_byte);
    fill(data + bytes, after(), margin_byte);
  }

  ~Block() override {
    if (device_.is_cuda()) {
      cuda_table->release(device_.index(), open_);
    } else {
      ::munmap(open_ - closed, open_bytes_ + 2 * closed);
    }
  }

  void fill(char* at, std::size_t count, int byte) const {
    if (device_.is_cpu()) {
      std::memset(at, byte, count);
    } else {
      write(at, std::string(count, static_cast<char>(byte)).data(), count);
    }
  }

  void write(char* at, const void* host, std::size_t count) const {
    if (count == 0) return;
    if (device_.is_cpu()) {
      std::memcpy(at, host, count);
    } else {
      cuda_table->transfer(device_.index(), at, -1, host, count);
    }
  }

  /// Notes an access to one of the closed pages. A signal handler calls it, on any thread.
  bool claim(char* address) {
    if (device_.is_cuda() || address < open_ - closed || address >= open_ + open_bytes_ + closed) {
      return false;
    }
    if (touched_ == nullptr) touched_ = address;
    return true;
  }

  /// Lets the kernel go on after such an access, unless it is about to leave the closed pages too.
  bool open_page_of(const char* address) const {
    const std::size_t first = static_cast<std::size_t>(address - (open_ - closed)) / page_ * page_;
    return first > 0 && first + page_ < open_bytes_ + 2 * closed &&
           ::mprotect(open_ - closed + first, page_, PROT_READ | PROT_WRITE) == 0;
  }

  /// What the kernel did outside, in words, or nothing.
  [[nodiscard]] std::string damage() const {
    if (touched_ != nullptr) return text("reads or writes ", place_of(touched_));
    const std::string head = read(open_, before());
    const std::string tail = read(data + bytes, after());
    const auto poison = static_cast<char>(margin_byte_);
    if (const std::size_t at = tail.find_first_not_of(poison); at != std::string::npos) {
      return text("writes ", place_of(data + bytes + at));
    }
    const std::size_t at = head.find_last_not_of(poison);
    return at == std::string::npos ? std::string() : text("writes ", place_of(open_ + at));
  }

  std::string name;
  const std::size_t bytes;
  char* data = nullptr;

 private:
  static constexpr std::size_t closed = std::size_t{1} << 20U;
  static constexpr std::size_t device_margin = std::size_t{16} << 10U;

  [[nodiscard]] std::size_t before() const { return static_cast<std::size_t>(data - open_); }
  [[nodiscard]] std::size_t after() const { return open_bytes_ - before() - bytes; }

  [[nodiscard]] std::string read(const char* at, std::size_t count) const {
    if (device_.is_cpu()) return {at, count};
    std::string host(count, '\0');
    cuda_table->transfer(-1, host.data(), device_.index(), at, count);
    return host;
  }

  [[nodiscard]] std::string place_of(const char* address) const {
    return text(address < data ? "before the start of " : "past the end of ", name, ", at byte ",
                address - data, " of its ", bytes);
  }

  Device device_;
  int margin_byte_;
  std::size_t page_ = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  char* open_ = nullptr;
  std::size_t open_bytes_ = 0;
  char* volatile touched_ = nullptr;
};

/// The blocks of one run. While it lives, what a kernel allocates on this thread is among them.
template <class Unused = void>
class Arena {
 public:
  /// `variant` picks the poison. NaN spoils whatever reads it, but hides an addition to itself.
  Arena(Placement of_new, std::size_t variant, std::size_t most_bytes)
      : of_new_(of_new),
        new_byte_(variant % 4 < 2    ? 0xff
                  : variant % 4 == 2 ? 0x4b
                                     : 0xcb),
        margin_byte_(variant % 2 == 0 ? 0xff : 0x2c),
        most_bytes_(most_bytes) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { allocation_hook() = old_hook_; }

  /// A copy of a host tensor, with the same strides and the same contents in its gaps.
  RawTensor place(const RawTensor& host, Device device, Placement where, std::string name) {
    const RawTensor span = span_of(host);
    const Shared<Guarded> block(
        new Guarded(span.byte_count(), device, where, margin_byte_, std::move(name)));
    block->write(block->data, span.data(), span.byte_count());
    blocks_.push_back(block);
    ++placed_;
    const AllocationHook lend{block.get(), [](void* self, std::size_t, Device) {
                                return lease(Shared<Guarded>::again(*static_cast<Guarded*>(self)));
                              }};
    allocation_hook() = &lend;
    const RawTensor flat = RawTensor::allocate(host.dtype, span.shape, device);
    allocation_hook() = &hook_;
    return flat.view(host.shape, host.strides, host.offset - span.offset);
  }

  /// Names the block of a tensor that the kernel has allocated.
  void name(const RawTensor& tensor, const std::string& label) {
    for (const Shared<Guarded>& block : blocks_) {
      const bool holds = tensor.defined() && block->data == tensor.storage->data();
      if (holds && block->name == unnamed) block->name = label;
    }
  }

  [[nodiscard]] Block<Unused>* claim(char* address) const {
    for (const Shared<Guarded>& block : blocks_) {
      if (block->claim(address)) return block.get();
    }
    return nullptr;
  }

  [[nodiscard]] std::string damage() const {
    std::string found = damage_;
    for (const Shared<Guarded>& block : blocks_) {
      if (found.empty()) found = block->damage();
    }
    return found;
  }

 private:
  using Guarded = Block<Unused>;

  /// A kernel may keep a tensor for its next call, so its storage shares the block.
  struct Lease final : Counted {
    Shared<Guarded> block;
  };

  static constexpr const char* unnamed = "a tensor that it allocated";
  /// The system allows only so many mappings.
  static constexpr std::size_t most_blocks = 512;

  static AllocationHook::Memory lease(Shared<Guarded> block) {
    auto* const owner = new Lease;
    owner->block = std::move(block);
    return {owner->block->data, owner};
  }

  static AllocationHook::Memory allocate(void* self, std::size_t bytes, Device device) {
    Arena& arena = *static_cast<Arena*>(self);
    if (!inside_kernel()) return {};
    // A kernel's temporaries may be larger than its results.
    if (bytes > 8 * arena.most_bytes_ + (std::size_t{64} << 20U)) throw TooLarge{};
    if (arena.blocks_.size() > arena.placed_ + 16) arena.drop_freed_blocks();
    if (arena.blocks_.size() >= most_blocks) return {};
    const Shared<Guarded> block(
        new Guarded(bytes, device, arena.of_new_, arena.margin_byte_, unnamed));
    block->fill(block->data, bytes, arena.new_byte_);
    arena.blocks_.push_back(block);
    return lease(block);
  }

  void drop_freed_blocks() {
    for (std::size_t i = blocks_.size(); i-- > 0;) {
      if (blocks_[i].use_count() > 1) continue;
      if (damage_.empty()) damage_ = blocks_[i]->damage();
      blocks_[i] = blocks_.back();
      blocks_.pop_back();
    }
  }

  Placement of_new_;
  int new_byte_, margin_byte_;
  std::size_t most_bytes_;
  std::size_t placed_ = 0;
  List<Shared<Guarded>> blocks_;
  std::string damage_;
  AllocationHook hook_{this, &allocate};
  const AllocationHook* old_hook_ = std::exchange(allocation_hook(), &hook_);
};

}  // namespace tinytensor::detail::sweeping
