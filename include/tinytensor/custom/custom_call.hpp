// One call of a custom op: the tensors that its backward kernel and its check need.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "tinytensor/autograd/serial.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/run_kernels.hpp"

namespace tinytensor::detail {

/// The nodes of the call's results share it.
class CustomCall final : public Counted {
 public:
  /// `ran` is what `run_forward` returned.
  CustomCall(Shared<Definition> op, KernelTensors ran)
      : definition(std::move(op)), tensors(std::move(ran)), after(tensors.inputs.size()) {
    tensors.op = definition->declared.name;
    for (const RawTensor& tensor : tensors.results) versions_.push_back(tensor.version());
    for (const RawTensor& tensor : tensors.saved) versions_.push_back(tensor.version());
    for (const RawTensor& tensor : tensors.inputs) versions_.push_back(tensor.version());
  }

  /// Runs the forward kernel for a check. It updates copies, so `inputs` stay as they are.
  TINYTENSOR_COLD static Shared<CustomCall> on_copies(const Shared<Definition>& op,
                                                      const List<RawTensor>& inputs) {
    const Declaration& declared = op->declared;
    List<RawTensor> given = inputs;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (declared.updates.contains(i)) given[i] = clone_with_gaps(inputs[i]);
    }
    Shared<CustomCall> call(new CustomCall(op, run_forward(declared, *op->kernels, given)));
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (!declared.updates.contains(i)) continue;
      call->after[i] = given[i];
      if (given[i].is_dense()) continue;
      const RawTensor allowed = clone_with_gaps(inputs[i]);
      copy_into(allowed, given[i]);
      if (hold_equal_bytes(span_of(allowed), span_of(given[i]))) continue;
      throw WrongWrite(text(declared.name, ": the kernel wrote between the elements of input ", i,
                            ", which has shape ", given[i].shape, " and strides ",
                            given[i].strides));
    }
    return call;
  }

  [[nodiscard]] const Declaration& declared() const { return definition->declared; }

  [[nodiscard]] bool result_changed(std::size_t i) const {
    return versions_[i] != tensors.results[i].version();
  }

  /// What the backward kernel gets. `edges` lead to the call's inputs.
  [[nodiscard]] KernelTensors for_backward(const List<Edge>& edges) const {
    KernelTensors given = tensors;
    std::size_t next = 0;
    for (; next < given.results.size(); ++next) {
      check(!result_changed(next), given.op, ": output ", next, " changed after forward returned");
    }
    for (std::size_t i = 0; i < given.saved.size(); ++i) {
      check(versions_[next++] == given.saved[i].version(), given.op, ": saved tensor ", i,
            " changed after forward returned");
    }
    for (std::size_t i = 0; i < given.inputs.size(); ++i) {
      RawTensor& input = given.inputs[i];
      if (versions_[next++] == input.version()) continue;
      // A later call has updated it. In a check, the edge leads to its old contents.
      const RawTensor& old = declared().updates.contains(i) ? after[i] : edges[i].node->value;
      if (old.defined()) {
        input = as_taken(declared(), i, old);
      } else {
        input.storage = nullptr;
      }
    }
    return given;
  }

  const Shared<Definition> definition;
  KernelTensors tensors;
  /// By input, a copy of what the call left in an updated one, if a copy was made.
  List<RawTensor> after;
  /// Whether an updated input's old contents are gone, so that the call itself cannot be judged.
  bool state_is_lost = false;
  const std::uint64_t serial = next_serial();

 private:
  /// Those of the results, the saved tensors and the inputs, when the forward kernel returned.
  List<std::uint64_t> versions_;
};

}  // namespace tinytensor::detail
