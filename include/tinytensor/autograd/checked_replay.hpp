// Gives `generate_test` the dropped values back, and proves that they are what training computed.
#pragma once

#include <cstddef>
#include <cstring>
#include <string>

#include "tinytensor/autograd/value_stream.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

/// Visits as a `ValueStream` does. Whenever a kept value has a rebuilt input, its op runs again
/// too, and must give that value bit for bit. Every dropped value leads to a kept one, since a root
/// is always kept, so each takes part in such a test.
class CheckedReplay {
 public:
  explicit CheckedReplay(const Walk& walk) : walk_(walk), stream_(walk), rebuilt_(walk.size()) {}

  /// Until the next visit, `node` and its inputs have their values.
  TINYTENSOR_COLD void visit(const Node& node) {
    if (stream_.visit(node)) {
      rebuilt_[walk_.id(node)] = 1;
      ++rebuilt_count_;
      return;
    }
    bool follows_rebuilt = false;
    List<NodePtr> inputs;
    for (const Edge& edge : node.inputs) {
      follows_rebuilt = follows_rebuilt || rebuilt_[walk_.id(*edge.node)] != 0;
      inputs.push_back(hold(*edge.node));
    }
    if (follows_rebuilt && !same_bits(node.recompute(inputs)->value, node.value)) refuse(node);
  }

  /// How many of the values visited so far were rebuilt.
  [[nodiscard]] std::size_t rebuilt() const { return rebuilt_count_; }

 private:
  static bool same_bits(const RawTensor& a, const RawTensor& b) {
    if (a.shape != b.shape) return false;
    const RawTensor first = on_host(a);
    const RawTensor second = on_host(b);
    return first.numel() == 0 || std::memcmp(first.data(), second.data(), first.byte_count()) == 0;
  }

  /// Names the rebuilt ops that lead to `kept`, in the order in which they ran.
  [[noreturn]] TINYTENSOR_COLD void refuse(const Node& kept) const {
    constexpr std::size_t most_named = 12;
    List<std::size_t> leads_here(walk_.size());
    std::string ops(kept.op_name());
    std::size_t count = 0;
    for (const std::size_t id : walk_.order()) {
      const Node& node = *walk_.node(id);
      if (&node != &kept && (leads_here[id] == 0 || rebuilt_[id] == 0)) continue;
      for (const Edge& edge : node.inputs) leads_here[walk_.id(*edge.node)] = 1;
      if (&node != &kept && ++count < most_named) ops = text(node.op_name(), ", ", ops);
    }
    if (count >= most_named) ops = text(count + 1 - most_named, " more, then ", ops);
    fail("generate_test: ", kept.label(), " does not come back bit for bit when the ops since the ",
         "last kept values run again: ", ops, ". Either one of them is not deterministic, or a ",
         "tensor was written to unnoticed, through from_blob's memory or a pointer that was kept");
  }

  const Walk& walk_;
  ValueStream stream_;
  /// By id, 1 for the values that were rebuilt.
  List<std::size_t> rebuilt_;
  std::size_t rebuilt_count_ = 0;
};

}  // namespace tinytensor::detail
