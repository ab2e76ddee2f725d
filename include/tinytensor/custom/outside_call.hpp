// One call of a custom op that left no node, kept so that generate_test can check it.
#pragma once

#include <cstddef>
#include <mutex>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/custom_node.hpp"
#include "tinytensor/custom/lifetime_state.hpp"

namespace tinytensor::detail {

/// It holds copies of the call's tensors, but only points at the user's `CustomOp`.
class OutsideCall final : public Counted {
 public:
  /// Of an input that is too large to copy, this many elements are kept.
  static constexpr Index sampled_elements = 8192;

  /// `room` is the number of bytes left for copies of large tensors, and is reduced by those made.
  TINYTENSOR_COLD OutsideCall(const UntypedOp& op, Declaration declaration,
                              const KernelTensors& tensors, std::size_t& room)
      : declared(std::move(declaration)),
        life(op.lifetime().state()),
        result_address(tensors.output.data()),
        op_(op.pointer()) {
    bool whole = true;
    for (const RawTensor& input : tensors.inputs) {
      const bool fits = take_room(input, room);
      inputs_.push_back(fits ? clone(input) : first_rows(input));
      shapes.push_back(input.shape);
      whole = whole && fits;
    }
    if (whole && take_room(tensors.output, room)) result = clone(tensors.output);
  }

  /// The call as a node whose inputs are constants. Without a copy of the result, the kernel runs
  /// again, and this throws if it cannot.
  [[nodiscard]] TINYTENSOR_COLD NodePtr node() {
    KernelTensors tensors{declared.name, {}, {}, result};
    List<NodePtr> operands;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      tensors.inputs.push_back(repeated(inputs_[i], shapes[i]));
      operands.push_back(make_leaf(tensors.inputs.back()));
    }
    const GuardedKernels kernels(*this);
    if (!result.defined()) tensors = run_forward(declared, kernels, operands);
    return CustomNode::make(declared, kernels, std::move(tensors), operands, nullptr);
  }

  /// Whether its `CustomOp` still exists, with the same name and meaning.
  [[nodiscard]] bool can_run() const {
    const std::lock_guard lock(life->mutex);
    return is_unchanged();
  }

  const Declaration declared;
  const Shared<Lifetime::State> life;
  List<Shape> shapes;
  /// Where the result lay, and a copy of it if there was room.
  const void* const result_address;
  RawTensor result;

 private:
  /// Calls the user's forward kernel for as long as that exists.
  class GuardedKernels final : public Kernels {
   public:
    explicit GuardedKernels(OutsideCall& call) : call_(Shared<OutsideCall>::again(call)) {}

    RawTensor forward(KernelTensors& tensors) const override {
      const std::lock_guard lock(call_->life->mutex);
      check(call_->is_unchanged(), "its CustomOp no longer exists");
      return call_->op_->forward(tensors);
    }

    [[nodiscard]] List<RawTensor> backward(const KernelTensors& tensors,
                                           const RawTensor& /*grad*/) const override {
      fail(tensors.op, ": a call outside the graph has no gradient");
    }

    [[nodiscard]] Shared<Kernels> copy() const override {
      return Shared<Kernels>(new GuardedKernels(*call_));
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
  List<RawTensor> inputs_;
};

}  // namespace tinytensor::detail
