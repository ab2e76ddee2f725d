// The one graph walk, which serves backward, the generated script and the picture.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "tinytensor/autograd/node.hpp"

namespace tinytensor::detail {

/// The nodes that some roots depend on. It counts uses in a table of its own, changes nothing and
/// does not recurse. The roots must outlive it.
class Walk {
 public:
  enum class Follow : std::uint8_t { everything, gradients };
  static constexpr std::size_t absent = std::numeric_limits<std::size_t>::max();

  TINYTENSOR_NOINLINE Walk(std::span<const NodePtr> roots, Follow follow) : follow_(follow) {
    count_uses(roots);
    put_in_order();
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }

  /// Ids from 0 to `size() - 1`, each node after all its consumers. Reversed, the ops stand in the
  /// order in which the program ran them, and each leaf just before its first use.
  [[nodiscard]] const List<std::size_t>& order() const { return order_; }

  [[nodiscard]] const NodePtr& node(std::size_t id) const { return *entries_[id].node; }

  /// The node's id, or `absent`.
  [[nodiscard]] std::size_t id(const Node& node) const { return table_[slot_of(&node)]; }

 private:
  struct Entry {
    const NodePtr* node;
    std::size_t uses;
  };

  [[nodiscard]] bool follows(const Edge& edge) const {
    return follow_ == Follow::everything || edge.needs_gradient();
  }

  void count_uses(std::span<const NodePtr> roots) {
    spread_over(64);
    entries_.reserve(table_.size() / 2);
    for (const NodePtr& root : roots) enter(root);
    // NOLINTNEXTLINE(modernize-loop-convert): the loop appends to the list that it reads.
    for (std::size_t next = 0; next < entries_.size(); ++next) {
      for (const Edge& edge : node(next)->inputs) {
        if (follows(edge)) ++enter(edge.node).uses;
      }
    }
  }

  /// Orders the heap of ready nodes, which gives up its youngest.
  [[nodiscard]] auto older() const {
    return [this](std::size_t a, std::size_t b) { return node(a)->age_rank < node(b)->age_rank; };
  }

  void put_in_order() {
    List<std::size_t> ready;
    order_.reserve(size());
    for (std::size_t id = 0; id < size(); ++id) {
      if (entries_[id].uses == 0) release(id, ready);
    }
    while (!ready.empty()) {
      std::pop_heap(ready.begin(), ready.end(), older());
      const List<Edge>& inputs = node(ready.back())->inputs;
      order_.push_back(ready.back());
      ready.pop_back();
      for (std::size_t i = inputs.size(); i-- > 0;) {
        if (!follows(inputs[i])) continue;
        const std::size_t input = id(*inputs[i].node);
        if (--entries_[input].uses == 0) release(input, ready);
      }
    }
  }

  TINYTENSOR_NOINLINE void release(std::size_t id, List<std::size_t>& ready) {
    if (node(id)->inputs.empty()) return order_.push_back(id);
    ready.push_back(id);
    std::push_heap(ready.begin(), ready.end(), older());
  }

  TINYTENSOR_NOINLINE void spread_over(std::size_t slots) {
    table_.resize(slots);
    for (std::size_t& id : table_) id = absent;
    for (std::size_t id = 0; id < size(); ++id) table_[slot_of(node(id).get())] = id;
  }

  TINYTENSOR_NOINLINE Entry& enter(const NodePtr& added) {
    if (2 * size() >= table_.size()) spread_over(4 * table_.size());
    std::size_t& id = table_[slot_of(added.get())];
    if (id == absent) {
      id = size();
      entries_.push_back({&added, 0});
    }
    return entries_[id];
  }

  // Open addressing: std::unordered_map would allocate once for every node.
  [[nodiscard]] TINYTENSOR_NOINLINE std::size_t slot_of(const Node* wanted) const {
    const std::size_t mask = table_.size() - 1;
    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(wanted);
    std::size_t slot = ((address * 0x9e3779b97f4a7c15U) >> 32U) & mask;
    while (table_[slot] != absent && node(table_[slot]).get() != wanted) slot = (slot + 1) & mask;
    return slot;
  }

  Follow follow_;
  List<Entry> entries_;
  List<std::size_t> table_;
  List<std::size_t> order_;
};

}  // namespace tinytensor::detail
