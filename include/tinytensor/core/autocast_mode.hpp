// The switch of mixed precision, and the hook through which the library reaches its code.
//
// Under autocast a `Variable<float>` may hold bfloat16. Only an `AutocastGuard` can bring that
// about, so all that deals with it lies behind the hook, and other programs compile none of it.
#pragma once

#include <atomic>
#include <string_view>
#include <utility>

#include "tinytensor/core/dtype.hpp"
#include "tinytensor/core/macros.hpp"
#include "tinytensor/core/shared.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail {

class AnyOperand;
class NodePtr;
class OpNode;
struct RawTensor;

TINYTENSOR_EXPORT inline bool& autocast_mode() {
  static thread_local bool enabled = false;
  return enabled;
}

class AutocastModeGuard {
 public:
  explicit AutocastModeGuard(bool enabled) : before_(std::exchange(autocast_mode(), enabled)) {}
  AutocastModeGuard(const AutocastModeGuard&) = delete;
  AutocastModeGuard& operator=(const AutocastModeGuard&) = delete;
  ~AutocastModeGuard() { autocast_mode() = before_; }

 private:
  bool before_;
};

/// What becomes of one call of an op on float.
struct CastPlan {
  /// Whether the operands are rounded to bfloat16 first.
  bool rounds_operands = false;
  /// Whether they are widened first, since the op must run in float.
  bool widens_operands = false;
  DType result = DType::float32;
};

/// One call of an op on Tensors. While it lives, autocast is off.
class RoundedCall : public Counted {
 public:
  [[nodiscard]] virtual Span<const AnyOperand> operands() const = 0;
  [[nodiscard]] virtual RawTensor rounded(const RawTensor& result) const = 0;
};

/// autograd/autocast.ipp has the one kind.
class Autocaster {
 public:
  /// For the op that PyTorch calls `op`. Operands of other types than float are ignored.
  [[nodiscard]] virtual CastPlan plan(std::string_view op,
                                      Span<const AnyOperand> operands) const = 0;
  /// Takes a new node of an op on float whose result is `result` in C++, and runs it.
  virtual NodePtr run(OpNode* fresh, Span<const AnyOperand> operands, DType result) const = 0;
  [[nodiscard]] virtual Shared<RoundedCall> start(std::string_view op,
                                                  Span<const AnyOperand> tensors) const = 0;
  // From float to bfloat16 or back. A node's conversion is an op of the graph.
  [[nodiscard]] virtual RawTensor converted(const RawTensor& source, DType dtype) const = 0;
  [[nodiscard]] virtual NodePtr converted(const NodePtr& source, DType dtype) const = 0;
  /// A float copy that stands for `stored`. It refuses writes for as long as that is in use.
  [[nodiscard]] virtual RawTensor stand_in(const RawTensor& stored) const = 0;

 protected:
  ~Autocaster() = default;
};

TINYTENSOR_EXPORT inline constinit std::atomic<const Autocaster*> installed_autocaster{nullptr};

/// Null until the program makes its first `AutocastGuard`.
inline const Autocaster* autocaster() {
  return installed_autocaster.load(std::memory_order_relaxed);
}

}  // namespace tinytensor::detail
