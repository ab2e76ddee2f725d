// Remembers calls of custom ops that left no node, so that the next generate_test can check them.
//
// A kernel that runs on plain Tensors, or under a NoGradGuard, may still feed the loss. The first
// few such calls of each op are copied into nodes of their own; later ones cost a lock and a
// search.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/custom/node_base.hpp"

namespace tinytensor::detail {

/// Whether this thread is running a custom op's kernel. Ops that a kernel calls are part of it.
TINYTENSOR_EXPORT inline bool& inside_kernel() {
  static thread_local bool inside = false;
  return inside;
}

/// Tells a note whether its `CustomOp` still exists. A kernel may refer to anything that lived as
/// long as the op did, so it is never called after that.
class Lifetime {
 public:
  struct State final : Counted {
    /// Held while the kernel runs, so that another thread cannot destroy the op meanwhile.
    std::mutex mutex;
    bool alive = true;
  };

  Lifetime() = default;
  /// A copy of an op has a life of its own, and an op that is assigned to begins a new one.
  Lifetime(const Lifetime& /*other*/) noexcept {}
  Lifetime& operator=(const Lifetime& other) noexcept {
    if (this != &other) end();
    return *this;
  }
  Lifetime(Lifetime&& other) noexcept { other.end(); }
  Lifetime& operator=(Lifetime&& other) noexcept {
    other.end();
    end();
    return *this;
  }
  ~Lifetime() { end(); }

  /// Call it under `Lock::outside_calls`.
  [[nodiscard]] const Shared<State>& state() const {
    if (!state_) state_ = Shared(new State);
    return state_;
  }

 private:
  void end() noexcept {
    if (const Shared<State> state = std::move(state_)) {
      const std::lock_guard lock(state->mutex);
      state->alive = false;
    }
  }

  mutable Shared<State> state_;
};

/// One remembered call.
class OutsideCall : public Counted {
 public:
  /// The call as a node whose inputs are constants. Throws if it cannot be rebuilt.
  [[nodiscard]] virtual NodePtr node() const = 0;
  /// Whether its `CustomOp` still exists, with the same name and meaning.
  [[nodiscard]] virtual bool can_run() const = 0;

  std::string op;
  std::string expression;
  Shared<Lifetime::State> life;
  List<Shape> shapes;
  /// Where the result lay, and a copy of it if that was small enough.
  const void* result_address = nullptr;
  RawTensor result;
};

/// The calls since the last `generate_test`, guarded by `Lock::outside_calls`.
struct OutsideCalls {
  static constexpr std::size_t most_calls = 256;
  static constexpr std::size_t most_bytes = std::size_t{64} << 20U;
  static constexpr Index sampled_elements = 8192;

  List<Shared<OutsideCall>> calls;
  std::size_t kept_bytes = 0;
  /// The names of ops for which there was no room.
  List<std::string> missed;
  /// What the last `generate_test` checked, the ticket of its root, and a hash of its path.
  List<Shared<OutsideCall>> checked;
  std::uint64_t checked_root = 0;
  std::size_t checked_script = 0;

  /// Whether there is room for a copy of all of `tensor`; if so, the room is taken.
  bool admits(const RawTensor& tensor) {
    const bool small = tensor.numel() <= sampled_elements;
    if (!small && 2 * tensor.byte_count() > most_bytes - kept_bytes) return false;
    if (!small) kept_bytes += tensor.byte_count();
    return true;
  }

  /// Whether a call would show something that the remembered ones do not.
  bool is_news(std::string_view op, std::string_view expression, const Lifetime& lifetime,
               std::span<const NodePtr> operands) {
    int same_op = 0;
    int same_shapes = 0;
    Index largest = 0;
    for (const Shared<OutsideCall>& call : calls) {
      if (call->op != op || call->expression != expression) continue;
      const bool twin = std::equal(
          call->shapes.begin(), call->shapes.end(), operands.begin(), operands.end(),
          [](const Shape& shape, const NodePtr& operand) { return shape == operand->value.shape; });
      // Two objects of one name and meaning may still have different kernels.
      if (twin && (call->life == lifetime.state() || ++same_shapes == 4)) return false;
      Index elements = 0;
      for (const Shape& shape : call->shapes) elements += shape.numel();
      largest = std::max(largest, elements);
      ++same_op;
    }
    Index elements = 0;
    for (const NodePtr& operand : operands) elements += operand->value.numel();
    // A loop over a growing cache is sampled each time that the cache has doubled.
    if (same_op >= 6 && elements <= 2 * largest) return false;
    if (calls.size() < most_calls) return true;
    const auto is_this_op = [&](const Shared<OutsideCall>& call) { return call->op == op; };
    if (missed.size() < most_calls && std::none_of(calls.begin(), calls.end(), is_this_op) &&
        std::find(missed.begin(), missed.end(), op) == missed.end()) {
      missed.push_back(std::string(op));
    }
    return false;
  }
};

/// Never destroyed, since a kernel may run while the program's statics are.
TINYTENSOR_EXPORT inline constinit Immortal<OutsideCalls> process_outside_calls;

inline OutsideCalls& outside_calls() { return process_outside_calls.value; }

/// The first rows of a row-major tensor, flat: all that is kept of one that is too large to copy.
inline RawTensor first_rows(const RawTensor& tensor) {
  constexpr Index most = OutsideCalls::sampled_elements;
  const Index width = tensor.shape.empty() ? 1 : tensor.shape[-1];
  const Index count = width == 0 || width > most ? most : most / width * width;
  return clone(tensor.view({count}, {1}));
}

/// Fills `shape` with copies of `rows`, which keeps indices, masks and packed blocks valid.
inline RawTensor repeated(const RawTensor& rows, const Shape& shape) {
  if (rows.shape == shape) return rows;
  const Index times = (shape.numel() + rows.numel() - 1) / rows.numel();
  return contiguous(rows.view({times, rows.numel()}, {0, 1})).view(shape, row_major_strides(shape));
}

}  // namespace tinytensor::detail
