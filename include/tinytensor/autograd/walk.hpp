// The one graph walk, which serves backward, the generated script and the picture.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail {

/// The nodes that some roots depend on. It counts uses in a table of its own, changes nothing and
/// does not recurse. The roots must outlive it.
class Walk {
 public:
  enum class Follow : std::uint8_t { everything, gradients };
  static constexpr std::size_t absent = std::numeric_limits<std::size_t>::max();

  TINYTENSOR_DEFINE Walk(Span<const NodePtr> roots, Follow follow);

  [[nodiscard]] std::size_t size() const { return nodes_.size(); }

  /// Ids from 0 to `size() - 1`, each node after all its consumers. Reversed, the ops stand in the
  /// order in which the program ran them, and each leaf just before its first use.
  [[nodiscard]] Span<const std::size_t> order() const { return order_; }

  /// Its value may be dropped.
  [[nodiscard]] const Node* node(std::size_t id) const { return nodes_[id]; }

  /// The node's id, or `absent`.
  [[nodiscard]] std::size_t id(const Node& node) const { return table_[slot_of(&node)]; }

 private:
  using Ids = List<std::size_t>;

  [[nodiscard]] bool follows(const Edge& edge) const {
    return follow_ == Follow::everything || edge.needs_gradient();
  }

  void put_in_order();
  void make_ready(std::size_t id, Ids& ready);
  void spread_over(std::size_t slots);
  /// Returns the node's id, which is new if the node is.
  std::size_t enter(const Node* node);
  [[nodiscard]] std::size_t slot_of(const Node* wanted) const;

  Follow follow_;
  List<const Node*> nodes_;
  /// By id, the edges that lead to the node from consumers that are not yet in `order_`.
  Ids uses_;
  /// A hash table from addresses to ids. std::unordered_map would allocate once for every node.
  Ids table_;
  Ids order_;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/walk.ipp"
#endif
