// Keeps each storage's lineage up to date while the program runs. A graph does not show what was
// computed from `value()`, from plain Tensors or under NoGradGuard; a lineage does.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/core/flow_observer.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/onnx/export/lineage.hpp"

namespace tinytensor::detail::onnx::exporting {

/// What a Storage keeps. Its fields are atomic, since threads may write to parts of one tensor.
class Origin final : public Counted {
 public:
  explicit Origin(std::uint64_t storage_number) : number(storage_number) {
    set({RangeSet::of(number)});
  }

  /// Null if the tensor is undefined, or was made before the tracker started.
  static Origin* of(const RawTensor& tensor) {
    return tensor.defined() ? static_cast<Origin*>(tensor.storage->origin()) : nullptr;
  }

  [[nodiscard]] Lineage get() const {
    std::array<std::uint64_t, size> words{};
    for (std::size_t i = 0; i < size; ++i) words[i] = words_[i].load(std::memory_order_relaxed);
    return std::bit_cast<Lineage>(words);
  }

  void set(const Lineage& lineage) {
    const auto words = std::bit_cast<std::array<std::uint64_t, size>>(lineage);
    for (std::size_t i = 0; i < size; ++i) words_[i].store(words[i], std::memory_order_relaxed);
  }

  const std::uint64_t number;

 private:
  static constexpr std::size_t size = sizeof(Lineage) / sizeof(std::uint64_t);
  std::array<std::atomic<std::uint64_t>, size> words_{};
};

/// The lineage that the tensor passes on: its own, with itself as an ancestor. All tensors that
/// are older than the tracker count as storage 1.
inline Lineage as_source(const RawTensor& tensor) {
  const Origin* const origin = Origin::of(tensor);
  if (origin == nullptr) return {RangeSet::of(1), 1};
  Lineage lineage = origin->get();
  lineage.newest_ancestor = std::max(lineage.newest_ancestor, origin->number);
  return lineage;
}

/// A call of `item()`, `at()` or `to_vector()`.
struct Read {
  Lineage lineage;
  /// The thread's `last_serial()` then.
  std::uint64_t after = 0;
  bool operator==(const Read&) const = default;
};

/// A thread's latest reads. A new one takes the place of the oldest.
struct RecentReads {
  std::array<Read, 1024> reads{};
  std::size_t latest = 0;

  [[nodiscard]] std::size_t oldest() const { return (latest + 1) % reads.size(); }
};

TINYTENSOR_EXPORT inline RecentReads& recent_reads() {
  static thread_local constinit RecentReads recent;
  return recent;
}

TINYTENSOR_EXPORT inline constinit std::atomic<std::uint64_t> last_storage_number{1};

class OriginTracker final : public FlowObserver {
 public:
  [[nodiscard]] Shared<Counted> on_new_storage() const override {
    return Shared<Counted>(new Origin(++last_storage_number));
  }

  void on_result(const RawTensor& result, Span<const AnyOperand> operands) const override {
    Lineage all;
    for (const AnyOperand& operand : operands) {
      if (operand.value().storage == result.storage) return;  // a view
      if (operand.defined()) all.add(as_source(operand.value()));
    }
    if (Origin* const origin = Origin::of(result)) origin->set(all);
  }

  void on_result(const RawTensor& result, Span<const NodePtr> operands) const override {
    Lineage all;
    for (const NodePtr& operand : operands) {
      if (!operand) continue;
      if (operand->value.storage == result.storage) return;  // a view
      all.add(as_source(operand->value));
    }
    if (Origin* const origin = Origin::of(result)) origin->set(all);
  }

  void on_copy(const RawTensor& target, const RawTensor& source) const override {
    const bool whole = target.defined() && target.byte_count() == target.storage->owned_bytes();
    write(target, whole ? Lineage{} : as_source(target), source);
  }

  void on_update(const RawTensor& target, const RawTensor& source) const override {
    write(target, as_source(target), source);
  }

  void on_draw(const RawTensor& tensor) const override {
    Origin* const origin = Origin::of(tensor);
    if (origin == nullptr) return;
    Lineage lineage = origin->get();
    lineage.newest_draw = origin->number;
    origin->set(lineage);
  }

  void on_read(const RawTensor& tensor) const override {
    RecentReads& recent = recent_reads();
    const Read read{as_source(tensor), last_serial()};
    if (read == recent.reads[recent.latest]) return;  // a loop over the elements
    recent.latest = recent.oldest();
    recent.reads[recent.latest] = read;
  }

 private:
  static void write(const RawTensor& target, Lineage kept, const RawTensor& source) {
    Origin* const origin = Origin::of(target);
    if (origin == nullptr) return;
    kept.add(as_source(source));
    origin->set(kept);
  }
};

inline constexpr OriginTracker origin_tracker;

/// The tracker starts before `main`, since nobody knows yet which tensors will be saved.
inline const FlowObserver* const started_tracker = flow_observer = &origin_tracker;

}  // namespace tinytensor::detail::onnx::exporting
