// Computes dropped values again, by running the ops that made them.
#pragma once

#include <cstdint>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

/// A pointer that holds the node's value, which is rebuilt if it was dropped. It throws if that
/// needs a tensor that has changed since its op read it.
NodePtr hold(const Node& node);

/// Gives the rules of a backward pass what `checkpoint` has freed. The first rule of a block needs
/// most of the block to run again. What later rules will read is kept until the pass is past them,
/// so that each op runs once more, and not once for each rule.
class Rebuilder {
 public:
  /// Brings back one dropped value outside any pass, and keeps nothing else.
  static NodePtr rebuild_alone(const Node& node);

  /// Brings back all that the rule of `op` reads. Returns the node on which to call `backward`:
  /// `op`, or a copy of it that has the tensors which it saved.
  const Node& prepare_rule(const Node& op);

  /// Frees what was rebuilt for the ops that ran after `op`, whose rules are done.
  void advance_to(const Node& op) {
    if (!kept_.empty()) release_after(op.serial);
  }

 private:
  /// What is kept until the pass has gone beyond the node `serial`.
  struct Kept {
    std::uint64_t serial = 0;
    NodePtr value;
    /// The result of `recompute`, if the node's rule needs the tensors saved in it.
    NodePtr with_saved;
  };

  /// Brings back `target` for the rule of `reader`.
  NodePtr rebuild(const Node& target, const Node& reader);
  void keep(Kept kept);
  void release_after(std::uint64_t serial);

  /// In the order of the serials.
  List<Kept> kept_;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/rebuild.ipp"
#endif
