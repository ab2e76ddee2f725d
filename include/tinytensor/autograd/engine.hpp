// The backward pass: carries gradients from the roots of a walk to its leaves.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tinytensor/autograd/grad_mode.hpp"
#include "tinytensor/autograd/walk.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail {

/// Watches a pass. The pass itself stores no gradient. The nodes' values may be dropped.
class GradientObserver {
 public:
  GradientObserver() = default;
  GradientObserver(const GradientObserver&) = delete;
  GradientObserver& operator=(const GradientObserver&) = delete;
  virtual ~GradientObserver() = default;

  /// Whether to carry gradients into this node at all.
  [[nodiscard]] virtual bool wants(const Node& /*node*/) const { return true; }
  /// Comes before `on_gradient` for a node that has hooks. They run only if the observer runs them.
  virtual void on_hooks(const Node& /*node*/, NodePtr& /*gradient*/) {}
  /// A node's whole gradient, once every consumer has given its share.
  virtual void on_gradient(const Node& node, const NodePtr& gradient) = 0;
  /// All that `consumer` gives to the input at `edge`, summed if it used that input more than once.
  virtual void on_share(const Node& /*consumer*/, std::size_t /*edge*/, const NodePtr& /*share*/) {}
  /// Comes in place of `on_share` if the share is the consumer's own gradient in `part`, and zero
  /// elsewhere.
  virtual void on_part(const Node& /*consumer*/, std::size_t /*edge*/, PartOfTensor /*part*/) {}
};

/// Runs every backward rule below `roots`, each of which needs a gradient and gets its seed.
/// With `create_graph`, the gradients can be differentiated in turn.
void propagate(const Walk& walk, Span<const NodePtr> roots, Span<const NodePtr> seeds,
               GradientObserver& observer, bool create_graph = false);

/// One pass from one root, seen only by `observer`: no leaf's `grad()` changes.
void observe_backward(const NodePtr& root, const RawTensor& seed, GradientObserver& observer);

/// Gathers the leaves' gradients, and stores them only once the whole pass has succeeded.
class LeafAccumulator final : public GradientObserver {
 public:
  void on_hooks(const Node& node, NodePtr& gradient) override;
  void on_gradient(const Node& node, const NodePtr& gradient) override;
  /// Adds each gradient to its leaf's `grad()`. `root_serial` is for `LeafGradient`, and `root`
  /// for the `flow_observer`.
  void store(std::uint64_t root_serial, const RawTensor& root = {});

 private:
  struct Arrival {
    NodePtr leaf;
    NodePtr gradient;
    /// Whether the leaf had no gradient before.
    bool first;
  };

  List<Arrival> arrivals_;
};

/// May run a `backward()` in the engine's place, with an observer that sees each leaf's gradient as
/// soon as it is ready, and returns whether it did. It too must store all gradients or none.
using BackwardHook = bool (*)(const NodePtr& root, const RawTensor& seed,
                              std::uint64_t root_serial);
TINYTENSOR_EXPORT inline constinit BackwardHook backward_hook = nullptr;

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/engine.ipp"
#endif
