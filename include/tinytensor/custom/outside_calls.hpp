// Chooses which calls of custom ops outside the graph to remember, and which test checks them.
//
// A kernel that runs on plain Tensors, or under a NoGradGuard, may still feed the loss. The first
// few such calls of each op are copied; later ones cost a lock and a search.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/walk.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/locks.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/custom/outside_call.hpp"
#include "tinytensor/record/hashes.hpp"

namespace tinytensor::detail {

/// The process has one of these, which `Lock::outside_calls` guards.
class OutsideCalls {
 public:
  /// Some calls, and the names of the ops for which there was no room.
  struct Batch {
    List<Shared<OutsideCall>> calls;
    List<std::string> missed;
  };

  /// Remembers a call, if it would show something that the remembered ones do not.
  static void note(const UntypedOp& op, const CustomCall& call, Span<const NodePtr> operands) {
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    OutsideCalls& all = instance();
    const Declaration& declared = call.declared();
    const bool is_step = !declared.updates.empty() && !call.state_is_lost;
    if (!(is_step && all.has_few_steps(declared)) &&
        !all.is_news(declared, op.lifetime(), call.tensors.inputs)) {
      return;
    }
    if (all.pending_.calls.size() < most_calls) {
      all.pending_.calls.push_back(Shared(new OutsideCall(op, call, operands, all.room_)));
    } else {
      all.note_missed(declared.name);
    }
  }

  /// Calls that update a state differ even if their shapes do not, so more of them are kept.
  static bool wants_another_step(const Declaration& declared) {
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    return instance().has_few_steps(declared);
  }

  /// The calls that the test of `root` at `stem` should check: all those since the last test, and
  /// some of that test's own.
  TINYTENSOR_COLD static Batch take(const NodePtr& root, std::string_view stem) {
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    OutsideCalls& all = instance();
    Batch batch{all.calls_to_check_again(root, stem), {}};
    for (const Shared<OutsideCall>& call : all.pending_.calls) batch.calls.push_back(call);
    batch.missed = std::exchange(all.pending_, {}).missed;
    all.room_ = most_bytes;
    all.last_calls_ = batch.calls;
    all.last_root_ = root->serial;
    all.last_stem_ = stem;
    return batch;
  }

 private:
  static constexpr std::size_t most_calls = 256;
  static constexpr std::size_t most_bytes = std::size_t{64} << 20U;
  static constexpr int most_of_an_op = 6;
  static constexpr int most_steps_of_an_op = 16;
  static constexpr int most_with_equal_shapes = 4;

  /// It is never destroyed, since a kernel may run while the program's statics are.
  TINYTENSOR_EXPORT static OutsideCalls& instance() {
    static constinit OutsideCalls* all = nullptr;
    if (all == nullptr) all = new OutsideCalls;
    return *all;
  }

  static bool is_same_op(const Declaration& a, const Declaration& b) {
    return a.name == b.name && a.torch == b.torch;
  }

  [[nodiscard]] bool has_few_steps(const Declaration& declared) const {
    int steps = 0;
    for (const Shared<OutsideCall>& call : pending_.calls) {
      steps += is_same_op(call->declared, declared) ? 1 : 0;
    }
    return steps < most_steps_of_an_op && pending_.calls.size() < most_calls;
  }

  [[nodiscard]] bool is_news(const Declaration& declared, const Lifetime& lifetime,
                             const List<RawTensor>& inputs) const {
    Index elements = 0;
    for (const RawTensor& input : inputs) elements += input.numel();
    int same_op = 0;
    int same_shapes = 0;
    bool doubled = true;
    for (const Shared<OutsideCall>& call : pending_.calls) {
      if (!is_same_op(call->declared, declared)) continue;
      bool twin = call->shapes.size() == inputs.size();
      Index earlier = 0;
      for (std::size_t i = 0; i < call->shapes.size(); ++i) {
        twin = twin && call->shapes[i] == inputs[i].shape;
        earlier += call->shapes[i].numel();
      }
      // Two objects of one name and meaning may still have different kernels.
      if (twin && (call->life == lifetime.state() || ++same_shapes == most_with_equal_shapes)) {
        return false;
      }
      doubled = doubled && elements > 2 * earlier;
      ++same_op;
    }
    // A loop over a growing cache is sampled each time that the cache has doubled.
    return same_op < most_of_an_op || doubled;
  }

  TINYTENSOR_COLD void note_missed(const std::string& op) {
    for (const Shared<OutsideCall>& call : pending_.calls) {
      if (call->declared.name == op) return;
    }
    for (const std::string& name : pending_.missed) {
      if (name == op) return;
    }
    if (pending_.missed.size() < most_calls) pending_.missed.push_back(op);
  }

  /// A call of the last test is checked again if this test has the same root, has the call's result
  /// as a leaf, or replaces the last one's script, which may never have been run.
  [[nodiscard]] TINYTENSOR_COLD List<Shared<OutsideCall>> calls_to_check_again(
      const NodePtr& root, std::string_view stem) const {
    List<Shared<OutsideCall>> again;
    if (last_calls_.empty()) return again;
    const Walk walk({&root, 1}, Walk::Follow::everything);
    for (const Shared<OutsideCall>& call : last_calls_) {
      if (again.size() == most_calls) break;
      const bool overwritten = last_stem_ == stem && !was_repeated(*call);
      if (overwritten || last_root_ == root->serial || feeds(*call, walk)) again.push_back(call);
    }
    return again;
  }

  /// Whether a newer call of the same op stands for this one.
  [[nodiscard]] TINYTENSOR_COLD bool was_repeated(const OutsideCall& call) const {
    for (const Shared<OutsideCall>& newer : pending_.calls) {
      if (is_same_op(newer->declared, call.declared) &&
          (newer->life == call.life || !call.can_run())) {
        return true;
      }
    }
    return false;
  }

  TINYTENSOR_COLD static bool feeds(const OutsideCall& call, const Walk& walk) {
    for (std::size_t id = 0; id < walk.size(); ++id) {
      const Node& node = *walk.node(id);
      // The address alone is no proof: another tensor may have come to lie there.
      for (std::size_t i = 0; i < call.results.size() && node.is_leaf(); ++i) {
        if (node.value.data() == call.result_addresses[i] &&
            record::checksum(node.value) == record::checksum(call.results[i])) {
          return true;
        }
      }
    }
    return false;
  }

  /// The calls since the last test, and the bytes left for their tensors.
  Batch pending_;
  std::size_t room_ = most_bytes;
  /// What the last test checked, its root's serial number, and its script's path.
  List<Shared<OutsideCall>> last_calls_;
  std::uint64_t last_root_ = 0;
  std::string last_stem_;
};

}  // namespace tinytensor::detail
