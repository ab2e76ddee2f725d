// Defines what walk.hpp declares.
#pragma once

#include <algorithm>

#include "tinytensor/autograd/walk.hpp"

namespace tinytensor::detail {

/// Orders the heap of ready nodes, so that it gives up the youngest.
struct IsOlder {
  const Walk& walk;

  bool operator()(std::size_t a, std::size_t b) const {
    return walk.node(a)->serial < walk.node(b)->serial;
  }
};

Walk::Walk(Span<const NodePtr> roots, Follow follow) : follow_(follow) {
  spread_over(64);
  for (const NodePtr& root : roots) enter(root.get());
  // NOLINTNEXTLINE(modernize-loop-convert): the loop appends to the list that it reads.
  for (std::size_t next = 0; next < nodes_.size(); ++next) {
    for (const Edge& edge : nodes_[next]->inputs) {
      if (follows(edge)) ++uses_[enter(edge.node.get())];
    }
  }
  put_in_order();
}

inline void Walk::put_in_order() {
  Ids ready;
  ready.reserve(size());
  order_.reserve(size());
  for (std::size_t id = 0; id < size(); ++id) {
    if (uses_[id] == 0) make_ready(id, ready);
  }
  while (!ready.empty()) {
    std::pop_heap(ready.begin(), ready.end(), IsOlder{*this});
    const auto& inputs = node(ready.back())->inputs;
    order_.push_back(ready.back());
    ready.pop_back();
    for (std::size_t i = inputs.size(); i-- > 0;) {
      if (!follows(inputs[i])) continue;
      const std::size_t input = id(*inputs[i].node);
      if (--uses_[input] == 0) make_ready(input, ready);
    }
  }
}

TINYTENSOR_DEFINE void Walk::make_ready(std::size_t id, Ids& ready) {
  if (node(id)->inputs.empty()) return order_.push_back(id);
  ready.push_back(id);
  std::push_heap(ready.begin(), ready.end(), IsOlder{*this});
}

/// Makes room for `slots / 2` nodes.
TINYTENSOR_DEFINE void Walk::spread_over(std::size_t slots) {
  nodes_.reserve(slots / 2);
  uses_.resize(slots / 2);
  table_ = Ids(slots, absent);
  for (std::size_t id = 0; id < size(); ++id) table_[slot_of(node(id))] = id;
}

TINYTENSOR_DEFINE std::size_t Walk::enter(const Node* node) {
  if (2 * size() >= table_.size()) spread_over(4 * table_.size());
  std::size_t& id = table_[slot_of(node)];
  if (id == absent) {
    id = size();
    nodes_.push_back(node);
  }
  return id;
}

TINYTENSOR_DEFINE std::size_t Walk::slot_of(const Node* wanted) const {
  const std::size_t mask = table_.size() - 1;
  const std::uint64_t address = reinterpret_cast<std::uintptr_t>(wanted);
  std::size_t slot = ((address * 0x9e3779b97f4a7c15U) >> 32U) & mask;
  while (table_[slot] != absent && node(table_[slot]) != wanted) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace tinytensor::detail
