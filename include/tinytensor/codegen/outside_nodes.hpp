// Puts the calls of custom ops that left no node into a recording, as nodes beside the graph.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/codegen/record_file.hpp"
#include "tinytensor/custom/outside_calls.hpp"

namespace tinytensor::detail::codegen {

class OutsideNodes {
 public:
  /// Takes the calls since the last test. Of that test's calls it keeps those that plainly belong
  /// to this one too: the root is the same, or the call's result is a leaf of its graph. It keeps
  /// all of them if this test replaces that one's script, in which they may never have been
  /// checked.
  TINYTENSOR_COLD OutsideNodes(const NodePtr& root, std::string_view path) {
    const std::size_t script = std::hash<std::string_view>{}(path);
    if (root->ticket == 0) root->ticket = next_ticket();
    OutsideCalls& all = outside_calls();
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    if (!all.checked.empty()) {
      const Walk walk({&root, 1}, Walk::Follow::everything);
      for (const Shared<OutsideCall>& call : all.checked) {
        if (calls_.size() == OutsideCalls::most_calls) break;
        const bool overwritten = all.checked_script == script && !is_repeated(*call, all.calls);
        if (overwritten || all.checked_root == root->ticket || feeds(*call, walk)) {
          calls_.push_back(call);
        }
      }
    }
    for (const Shared<OutsideCall>& call : std::exchange(all.calls, {})) calls_.push_back(call);
    missed_ = std::exchange(all.missed, {});
    all.kept_bytes = 0;
    all.checked = calls_;
    all.checked_root = root->ticket;
    all.checked_script = script;
  }

  /// Rebuilds the calls, and adds their nodes to `roots`.
  TINYTENSOR_COLD void add_to(List<NodePtr>& roots) {
    for (const Shared<OutsideCall>& call : calls_) {
      try {
        nodes_.push_back(call->node());
        roots.push_back(nodes_.back());
      } catch (const std::exception& error) {
        nodes_.push_back(nullptr);
        lost_.push_back({call->op, text("it ran outside the graph, on tensors too large to keep, "
                                        "and could not run again: ",
                                        error.what())});
      }
    }
    for (const std::string& op : missed_) {
      lost_.push_back(
          {op, "it ran outside the graph, after too many other calls to be remembered"});
    }
  }

  /// A call that cannot be run again is a gap only if no other call of its op can stand for it.
  TINYTENSOR_COLD void attach(Recording& recording) const {
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      if (!nodes_[i]) continue;
      RecordedNode& entry = recording[*nodes_[i]];
      entry.outside_graph = true;
      entry.can_run = calls_[i]->can_run();
    }
    Tally present;
    Tally probed;
    for (const RecordedNode& entry : recording.nodes()) {
      if (as_custom(entry) == nullptr) continue;
      ++present[std::string(entry.node->op_name())];
      if (entry.can_run) ++probed[std::string(entry.node->op_name())];
    }
    for (RecordedNode& entry : recording.nodes()) {
      if (entry.can_run || probed[std::string(entry.node->op_name())]++ > 0) continue;
      entry.refused_probes.push_back(
          {"all", "its CustomOp no longer exists; keep it until generate_test"});
    }
    for (const Gap& gap : lost_) {
      if (present[gap.subject]++ == 0) recording.unchecked_ops.push_back(gap);
    }
  }

 private:
  /// Whether a newer call of the same op stands for this one.
  TINYTENSOR_COLD static bool is_repeated(const OutsideCall& call,
                                          const List<Shared<OutsideCall>>& newer) {
    return std::any_of(newer.begin(), newer.end(), [&](const Shared<OutsideCall>& other) {
      return other->op == call.op && other->expression == call.expression &&
             (other->life == call.life || !call.can_run());
    });
  }

  TINYTENSOR_COLD static bool feeds(const OutsideCall& call, const Walk& walk) {
    for (std::size_t id = 0; id < walk.size(); ++id) {
      const Node& node = *walk.node(id);
      // Another tensor may have come to lie at that address.
      if (node.is_leaf() && node.value.data() == call.result_address && call.result.defined() &&
          checksum(node.value) == checksum(call.result)) {
        return true;
      }
    }
    return false;
  }

  List<Shared<OutsideCall>> calls_;
  List<std::string> missed_;
  /// For each call; null if it could not be rebuilt.
  List<NodePtr> nodes_;
  List<Gap> lost_;
};

}  // namespace tinytensor::detail::codegen
