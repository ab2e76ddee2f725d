// The hook through which onnx::save learns where each tensor's elements came from.
#pragma once

#include "tinytensor/core/macros.hpp"
#include "tinytensor/core/shared.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail {

class AnyOperand;
class NodePtr;
struct RawTensor;

/// Is told of the data that flows between tensors, in a graph or not. Any thread may call it.
class FlowObserver {
 public:
  /// What a new Storage keeps as its `origin`.
  [[nodiscard]] virtual Shared<Counted> on_new_storage() const = 0;
  /// An op has run on Tensors.
  virtual void on_result(const RawTensor& result, Span<const AnyOperand> operands) const = 0;
  /// An op has run on Variables. An operand may be null.
  virtual void on_result(const RawTensor& result, Span<const NodePtr> operands) const = 0;
  /// Every element of `target` is replaced by one of `source`.
  virtual void on_copy(const RawTensor& target, const RawTensor& source) const = 0;
  /// `target` now also depends on `source`.
  virtual void on_update(const RawTensor& target, const RawTensor& source) const = 0;
  /// The tensor was filled with random numbers.
  virtual void on_draw(const RawTensor& tensor) const = 0;
  /// The program took elements as plain numbers, as with `item()`.
  virtual void on_read(const RawTensor& tensor) const = 0;

 protected:
  ~FlowObserver() = default;
};

/// Null unless the program includes onnx/save.hpp, so that no other program pays for it.
TINYTENSOR_EXPORT inline constinit const FlowObserver* flow_observer = nullptr;

inline void note_update(const RawTensor& target, const RawTensor& source) {
  if (flow_observer != nullptr) flow_observer->on_update(target, source);
}

inline void note_draw(const RawTensor& tensor) {
  if (flow_observer != nullptr) flow_observer->on_draw(tensor);
}

inline void note_read(const RawTensor& tensor) {
  if (flow_observer != nullptr) flow_observer->on_read(tensor);
}

}  // namespace tinytensor::detail
