// What happens around a call that updates some of its inputs in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/custom/custom_call.hpp"
#include "tinytensor/custom/update_log.hpp"

namespace tinytensor::detail {

/// A leaf that shows whatever a tensor holds now, and never counts as changed.
class LiveLeaf final : public Node {
 public:
  explicit LiveLeaf(const RawTensor& tensor) : Node(alias_of(tensor)), owner_(tensor.storage) {}

 private:
  Shared<Storage> owner_;
};

/// Make it before the forward kernel runs, and call `finish` afterwards.
class UpdatedInputs {
 public:
  /// If `wanted`, and the log has room, the updated inputs are copied before and after the call.
  UpdatedInputs(const Declaration& declared, Span<const NodePtr> operands, bool wanted)
      : declared_(declared), operands_(operands), before_(operands.size()) {
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      versions_.push_back(operands[i]->value.version());
      if (!declared.updates.contains(i)) continue;
      require_state(*operands[i], i);
      bytes += operands[i]->value.byte_count();
    }
    kept_ = wanted && UpdateLog::reserve(bytes);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const RawTensor& value = operands[i]->value;
      if (declared.updates.contains(i) && (kept_ || is_position(value))) before_[i] = clone(value);
    }
  }

  /// Returns the operands for the call's nodes. An updated one becomes a constant of its own.
  List<NodePtr> finish(CustomCall& call) const {
    call.state_is_lost = !kept_;
    List<NodePtr> operands(operands_.begin(), operands_.end());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!declared_.updates.contains(i)) continue;
      const RawTensor& value = operands_[i]->value;
      operands[i] = before_[i].defined() ? make_leaf(before_[i]) : NodePtr(new LiveLeaf(value));
      operands[i]->name = operands_[i]->name;
      operands[i]->registration = operands_[i]->registration;
      if (!kept_) continue;
      call.after[i] = clone(value);
      UpdateLog::add({value, before_[i], versions_[i], value.version()});
    }
    return operands;
  }

 private:
  /// A check may run the call again on a later state. A position that has reached the end of its
  /// cache by then would make a correct kernel write past that, so a few integers are always kept.
  static bool is_position(const RawTensor& tensor) {
    return !is_floating(tensor.dtype) && size_of(tensor.dtype) >= 4 && tensor.numel() <= 1024;
  }

  void require_state(const Node& operand, std::size_t input) const {
    const Node* base = &operand;
    while (base->is_view) base = base->inputs[0].node.get();
    check(!grad_mode() || !operand.requires_grad(), declared_.name, ": it updates input ", input,
          ", which needs a gradient; pass its value(), or call the op under a NoGradGuard");
    check(!grad_mode() || base->is_leaf(), declared_.name, ": it updates input ", input,
          ", which is the result of an op in the graph; pass a clone of its value()");
  }

  const Declaration& declared_;
  Span<const NodePtr> operands_;
  List<RawTensor> before_;
  List<std::uint64_t> versions_;
  bool kept_ = false;
};

}  // namespace tinytensor::detail
