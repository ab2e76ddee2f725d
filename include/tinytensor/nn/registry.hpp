// What the copies of a module share: its slots, and the links from which names are derived.
//
// No path is stored while a module lives. A leaf knows the slots that hold it, and so does a
// module, and a name such as "blocks.0.fc.weight" is put together from these links when needed.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <mutex>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tinytensor/autograd/membership.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/locks.hpp"
#include "tinytensor/nn/hooks.hpp"

namespace tinytensor {

namespace nn {
class ModuleBase;
}

namespace detail {

/// Guards the links that point up the tree. Two threads may each wrap, or copy, one module.
struct [[nodiscard]] RegistryLock {
  std::lock_guard<std::mutex> guard{mutex_of(Lock::modules)};
};

/// Removes the first `item`, if there is one, and keeps the order.
template <class T>
void remove_one(List<T>& list, T item) noexcept {
  std::size_t place = 0;
  while (place < list.size() && list[place] != item) ++place;
  if (place == list.size()) return;
  for (; place + 1 < list.size(); ++place) list[place] = list[place + 1];
  list.pop_back();
}

/// One parameter, buffer or submodule of a module.
class ModuleSlot final : public Slot {
 public:
  ModuleSlot(ModuleState& module, std::string label, bool parameter) : name(std::move(label)) {
    owner = &module;
    is_parameter = parameter;
  }

  void assign(const NodePtr& value) override;
  void check_use_in_function() const override;

  /// Puts `leaf`, which may be null, in the place of the parameter or buffer. An optimizer that
  /// holds the old one throws from then on, unless that is put back.
  void replace_leaf(const NodePtr& leaf);
  /// The same for the submodule, and all the leaves below it.
  void replace_child(const Shared<ModuleState>& replacement);

  /// Whether the result of its registration was dropped, and the argument now has another value.
  [[nodiscard]] bool argument_was_reassigned() const;

  const std::string name;
  /// One for each copy of the owner.
  List<Binding*> bindings;

  // The rest is for a submodule.
  Shared<ModuleState> child;
  const std::type_info* type = nullptr;
  /// Assigns one module of that class to another. Null if the class may not allow that.
  void (*assign_module)(nn::ModuleBase& target, const nn::ModuleBase& source) = nullptr;
  /// What `modules()` lists if no member holds the submodule. It is made when first needed.
  Shared<Counted> stand_in;
  /// Whether an assignment has put another submodule in place of the registered one.
  bool child_was_replaced = false;

 private:
  friend ModuleState;

  void hold_leaf(const NodePtr& leaf);
  void release_leaf() const noexcept;
};

/// A parameter or buffer, with its path from the module that was asked.
struct NamedSlot {
  std::string path;
  const ModuleSlot* slot = nullptr;
};

class ModuleState final : public Counted {
 public:
  ModuleState() = default;
  TINYTENSOR_DEFINE_COLD ~ModuleState() override;

  /// `leaf` may be null, which keeps the place for a later assignment.
  ModuleSlot& add_leaf(const std::string& name, const NodePtr& leaf, bool is_parameter);
  ModuleSlot& add_child(const std::string& name, const Shared<ModuleState>& child,
                        const std::type_info& type);

  /// The parameters and buffers in PyTorch's order: parameters, buffers, then each child's.
  /// Throws as `require_no_lost_assignment` does.
  [[nodiscard]] List<NamedSlot> members() const;
  /// The parameters among them. A shared one comes once.
  [[nodiscard]] List<NamedSlot> parameters() const;

  /// Sets the mode of this module and all below it.
  void set_training(bool mode);

  /// Throws if a slot here or below has an `argument_was_reassigned()`.
  void require_no_lost_assignment(const std::string& prefix = "") const;

  /// Whether this module or one below it is `module`, or holds `leaf`. One of the two is null.
  [[nodiscard]] bool contains(const ModuleState* module, const Node* leaf) const;

  /// As `contains`, for any model that this module is part of. Call it under the lock.
  [[nodiscard]] bool shares_model_with(const ModuleState* module, const Node* leaf) const;

  /// Adds the path of `rest` from each outermost module around this one, the oldest first. `since`
  /// is that of `Registration::list_paths`. Call it under the lock.
  void list_paths(const std::string& rest, List<Registration::Path>& paths,
                  std::uint64_t since) const;

  List<Shared<ModuleSlot>> slots;
  std::string description;
  bool training = true;
  Shared<ForwardHooks> hooks;
  /// For a `Sequential`, its thread's `last_serial()` when it last ran. Other modules cannot tell
  /// when they run, and count as having just done so.
  std::atomic<std::uint64_t> last_run{std::numeric_limits<std::uint64_t>::max()};

 private:
  friend ModuleSlot;

  ModuleSlot& add_slot(const std::string& name, bool is_parameter);
  void list_members(const std::string& prefix, List<NamedSlot>& found) const;

  /// The slots that hold this module, the oldest first.
  List<const ModuleSlot*> parents_;
};

}  // namespace detail
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/registry.ipp"
#endif
