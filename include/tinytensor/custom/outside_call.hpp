// One call of a custom op that left no node, kept so that generate_test can check it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/custom/custom_node.hpp"
#include "tinytensor/custom/lifetime_state.hpp"

namespace tinytensor::detail {

/// It holds copies of the call's tensors, but only points at the user's `CustomOp`.
class OutsideCall final : public Counted {
 public:
  /// Of an input that is too large to copy, this many elements are kept.
  static constexpr Index sampled_elements = 8192;

  /// `room` is the number of bytes left for copies of large tensors, and is reduced by those made.
  /// `operands` show the inputs as they were before the call.
  TINYTENSOR_COLD OutsideCall(const UntypedOp& op, const CustomCall& call,
                              Span<const NodePtr> operands, std::size_t& room)
      : declared(call.declared()),
        life(op.lifetime().state()),
        serial(call.serial),
        op_(op.pointer()),
        after_(call.after) {
    bool whole = !call.state_is_lost;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const RawTensor& input = operands[i]->value;
      shapes.push_back(input.shape);
      const bool is_copy = after_[i].defined();
      const bool fits = is_copy || take_room(input, room);
      inputs_.push_back(is_copy ? input : fits ? clone(input) : first_rows(contiguous(input)));
      whole = whole && fits;
    }
    for (const RawTensor& result : call.tensors.results) whole = whole && take_room(result, room);
    for (const RawTensor& result : call.tensors.results) {
      result_addresses.push_back(result.data());
      if (whole) results.push_back(clone(result));
    }
  }

  /// The call as a node for each result, whose inputs are constants. Without a copy of the results,
  /// the kernel runs again, and this throws if it cannot.
  [[nodiscard]] TINYTENSOR_COLD List<NodePtr> nodes() {
    const Shared<Definition> definition(new Definition);
    definition->declared = declared;
    definition->kernels = Shared<Kernels>(new GuardedKernels(*this));
    List<RawTensor> inputs;
    List<NodePtr> operands;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      inputs.push_back(repeated(inputs_[i], shapes[i]));
      operands.push_back(make_leaf(inputs.back()));
    }
    const Shared<CustomCall> call =
        results.empty() ? CustomCall::on_copies(definition, inputs)
                        : Shared<CustomCall>(new CustomCall(definition, {{}, inputs, {}, results}));
    if (!results.empty()) call->after = after_;
    List<NodePtr> made;
    for (std::size_t i = 0; i < call->tensors.results.size(); ++i) {
      made.push_back(CustomNode::make(call, i, operands));
    }
    return made;
  }

  /// Whether its `CustomOp` still exists, with the same name and meaning.
  [[nodiscard]] bool can_run() const {
    const std::lock_guard lock(life->mutex);
    return is_unchanged();
  }

  const Declaration declared;
  const Shared<Lifetime::State> life;
  List<Shape> shapes;
  /// That of the `CustomCall`.
  const std::uint64_t serial;
  /// Where the results lay, and copies of them if there was room.
  List<const void*> result_addresses;
  List<RawTensor> results;

 private:
  /// Calls the user's forward kernel for as long as that exists.
  class GuardedKernels final : public Kernels {
   public:
    explicit GuardedKernels(OutsideCall& call) : call_(Shared<OutsideCall>::again(call)) {}

    void forward(KernelTensors& tensors) const override {
      const std::lock_guard lock(call_->life->mutex);
      check(call_->is_unchanged(), "its CustomOp no longer exists");
      call_->op_->forward(tensors);
    }

    [[nodiscard]] List<RawTensor> backward(const KernelTensors& tensors,
                                           const List<RawTensor>& /*grads*/) const override {
      fail(tensors.op, ": a call outside the graph has no gradient");
    }

   private:
    Shared<OutsideCall> call_;
  };

  /// A small tensor is always copied. A large one may take up to half of the room that is left.
  static bool take_room(const RawTensor& tensor, std::size_t& room) {
    if (tensor.numel() <= sampled_elements) return true;
    if (2 * tensor.byte_count() > room) return false;
    room -= tensor.byte_count();
    return true;
  }

  /// The first rows of a row-major tensor, flat.
  static RawTensor first_rows(const RawTensor& tensor) {
    constexpr Index most = sampled_elements;
    const Index width = tensor.shape.empty() ? 1 : tensor.shape[-1];
    const Index count = width == 0 || width > most ? most : most / width * width;
    return clone(tensor.view({count}, {1}));
  }

  /// Fills `shape` with copies of `rows`, which keeps indices, masks and packed blocks valid.
  static RawTensor repeated(const RawTensor& rows, const Shape& shape) {
    if (rows.shape == shape) return rows;
    const Index times = (shape.numel() + rows.numel() - 1) / rows.numel();
    return contiguous(rows.view({times, rows.numel()}, {0, 1}))
        .view(shape, row_major_strides(shape));
  }

  /// Call it with `life->mutex` held.
  [[nodiscard]] bool is_unchanged() const {
    if (!life->alive) return false;
    const Declaration now = op_->declaration();
    return now.name == declared.name && now.torch == declared.torch;
  }

  Shared<UntypedOp> op_;
  List<RawTensor> inputs_, after_;
};

}  // namespace tinytensor::detail
