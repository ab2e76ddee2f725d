// Runs a custom op's kernels on a probe's inputs.
#pragma once

#include <cstddef>
#include <cstring>
#include <exception>
#include <string>
#include <utility>

#include "tinytensor/autograd/engine.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/probes/inputs.hpp"
#include "tinytensor/record/record_file.hpp"

namespace tinytensor::detail::probing {

using record::Probe;

/// A node for each distinct input, or null for the recorded one.
using Draw = List<NodePtr>;

class Runner final : GradientObserver {
 public:
  explicit Runner(const Call& call) : call_(call) {}

  /// Runs forward, and backward too if there is a `grad`. What they throw becomes the `error`,
  /// but for a `WrongWrite`.
  Probe run(std::string kind, const Draw& draw, const NodePtr& grad) {
    Probe probe{std::move(kind), draw, nullptr, nullptr, List<NodePtr>(draw.size()), {}};
    shares_ = List<NodePtr>(draw.size());
    try {
      spoil_free_memory();
      const NodePtr result = forward(draw);
      // A kernel may return the same buffer on its next call.
      const NodePtr value = make_leaf(clone(result->value));
      probe.after = List<NodePtr>(draw.size());
      for (const Effect& effect : result->effects()) {
        probe.after[call_.places[effect.input]] = make_leaf(effect.after);
      }
      // The result's shape may depend on the values, and then `grad` does not fit it.
      if (grad && result->requires_grad() && grad->value.shape == result->value.shape) {
        spoil_free_memory();
        observe_backward(result, grad->value, *this);
        probe.grad = grad;
      }
      probe.value = value;
      probe.shares = std::move(shares_);
    } catch (const WrongWrite&) {
      throw;
    } catch (const std::exception& error) {
      probe.error = error.what();
    } catch (...) {
      probe.error = "an exception that is no std::exception";
    }
    return probe;
  }

  /// Runs forward on the recorded inputs once more. A kernel may keep what its backward kernel
  /// needs in buffers of its own, which the probes have overwritten.
  void refill_buffers() { run({}, Draw(call_.inputs.size()), nullptr); }

 private:
  NodePtr forward(const Draw& draw) {
    leaves_ = List<NodePtr>(draw.size());
    for (std::size_t i = 0; i < draw.size(); ++i) {
      const Node& recorded = *call_.inputs[i].node;
      leaves_[i] = make_leaf(draw[i] ? draw[i]->value : recorded.value);
      leaves_[i]->add = recorded.add;
    }
    List<NodePtr> operands;
    for (const std::size_t place : call_.places) operands.push_back(leaves_[place]);
    return call_.node.replay(operands);
  }

  /// Fills the blocks that a kernel is likely to be given with NaN, so that what it leaves
  /// unwritten shows.
  void spoil_free_memory() const {
    const List<RawTensor>& results = call_.node.call()->tensors.results;
    const std::size_t inputs = call_.inputs.size();
    List<NodePtr> blocks(2 * (inputs + results.size()));
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const RawTensor& model =
          i / 2 < inputs ? call_.inputs[i / 2].node->value : results[i / 2 - inputs];
      blocks[i] = make_leaf(RawTensor::allocate(model.dtype, model.shape, Device::cpu()));
      if (model.numel() == 0) continue;
      std::memset(blocks[i]->value.mutable_data(), 0xff, model.byte_count());
    }
  }

  void on_gradient(const Node& node, const NodePtr& gradient) override {
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      if (leaves_[i].get() == &node) shares_[i] = gradient;
    }
  }

  const Call& call_;
  List<NodePtr> leaves_;
  List<NodePtr> shares_;
};

}  // namespace tinytensor::detail::probing
