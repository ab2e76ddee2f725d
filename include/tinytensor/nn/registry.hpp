// What the copies of a module share: its slots, and the links from which names are derived.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <mutex>
#include <new>
#include <string>
#include <typeinfo>
#include <utility>

#include "tinytensor/autograd/grad_mode.hpp"
#include "tinytensor/autograd/membership.hpp"
#include "tinytensor/core/locks.hpp"

namespace tinytensor::detail {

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
class Entry final : public Slot {
 public:
  Entry(ModuleState& module, std::string label, bool parameter) : name(std::move(label)) {
    owner = &module;
    is_parameter = parameter;
  }

  void assign(const NodePtr& value) override;
  void note_use() const override;

  /// Whether only the argument of its registration stands for it, and that now has another value.
  [[nodiscard]] TINYTENSOR_COLD bool strayed() const {
    const RegistryLock lock;
    bool found = false;
    for (const Seat* seat : seats) {
      if (!seat->doubtful && seat->holder != nullptr) return false;
      found = found || seat->strayed;
    }
    return found;
  }

  const std::string name;
  /// One for each copy of the owner.
  List<Seat*> seats;

  /// The rest is for a submodule.
  Shared<ModuleState> child;
  const std::type_info* type = nullptr;
  /// Assigns one module of that class to another. May be null.
  void (*assign_module)(ModuleBase& target, const ModuleBase& source) = nullptr;
};

/// The entries that hold one leaf.
class Holders final : public Registration {
 public:
  void list_paths(List<Path>& paths, std::uint64_t since) const override;

  static Holders& of(Node& leaf) {
    if (!leaf.registration) leaf.registration = Shared<Registration>(new Holders);
    return static_cast<Holders&>(*leaf.registration);
  }

  /// The oldest first.
  List<const Entry*> entries;
  /// Its path when it left its last module.
  std::string last_path;
  /// The entry that it was last put out of, and `replaced_at` before that.
  const Entry* left = nullptr;
  std::uint64_t replaced_before = 0;
};

class ModuleState final : public Counted {
 public:
  static constexpr std::uint64_t always = std::numeric_limits<std::uint64_t>::max();

  ModuleState() = default;

  // A submodule that ends with this one goes while its link stands, so that a graph which outlives
  // the model keeps its parameters' paths.
  TINYTENSOR_COLD ~ModuleState() override {
    for (const Shared<Entry>& entry : entries) {
      if (entry->node) release(*entry);
      if (entry->child.use_count() > 1) {
        const RegistryLock lock;
        remove_one<const Entry*>(entry->child->parents_, entry.get());
      }
      entry->child = nullptr;
      entry->owner = nullptr;
    }
  }

  /// Calls `visit(prefix, module)` for this module and all below it, parents first.
  template <class Visit>
  TINYTENSOR_COLD void for_each_module(const std::string& prefix, const Visit& visit) {
    for (const Shared<Entry>& entry : entries) {
      if (!entry->strayed()) continue;
      const char* const call = entry->child ? "register_module" : "register_parameter";
      fail("Module: what was registered as \"", prefix, entry->name,
           "\" has since been assigned to, but the module still has the old one, because the ",
           "result of ", call, " was dropped; write member = ", call, "(\"", entry->name,
           "\", member), or register std::as_const(local) if it is no member");
    }
    visit(prefix, *this);
    for (const Shared<Entry>& entry : entries) {
      if (entry->child) entry->child->for_each_module(text(prefix, entry->name, '.'), visit);
    }
  }

  /// Calls `visit(path, entry)` in PyTorch's order: parameters, buffers, then each child's.
  template <class Visit>
  void for_each_member(const Visit& visit) {
    for_each_module("", [&](const std::string& prefix, const ModuleState& module) {
      for (const bool parameters : {true, false}) {
        for (const Shared<Entry>& entry : module.entries) {
          if (!entry->node || entry->is_parameter != parameters) continue;
          visit(text(prefix, entry->name), *entry);
        }
      }
    });
  }

  /// Whether this module or one below it is `module`, or holds `leaf`. One of the two is null.
  [[nodiscard]] TINYTENSOR_COLD bool contains(const ModuleState* module, const Node* leaf) const {
    bool found = this == module;
    for (const Shared<Entry>& entry : entries) {
      found = found || (leaf != nullptr && entry->node.get() == leaf) ||
              (entry->child && entry->child->contains(module, leaf));
    }
    return found;
  }

  /// `leaf` may be null, which keeps the place for a later assignment.
  TINYTENSOR_COLD Entry& add_leaf(const std::string& name, const NodePtr& leaf, bool is_parameter) {
    Entry& entry = add(name, is_parameter);
    hold(entry, leaf);
    return entry;
  }

  TINYTENSOR_COLD Entry& add_child(const std::string& name, const Shared<ModuleState>& child,
                                   const std::type_info& type) {
    check(!child->contains(this, nullptr), "Module: \"", name, "\" would contain itself");
    Entry& entry = add(name, false);
    const RegistryLock lock;
    child->parents_.push_back(&entry);
    entry.child = child;
    entry.type = &type;
    return entry;
  }

  /// Puts `leaf`, which may be null, in the place of the entry's parameter or buffer.
  TINYTENSOR_COLD static void replace_leaf(Entry& entry, const NodePtr& leaf) {
    const NodePtr old = entry.node;
    if (leaf == old) return;
    if (old) release(entry);
    hold(entry, leaf);
    if (old) note_replaced(*old, entry);
    if (leaf) note_restored(*leaf, entry);
  }

  TINYTENSOR_COLD static void replace_child(Entry& entry, const Shared<ModuleState>& child) {
    const Shared<ModuleState> old = entry.child;
    if (child == old) return;
    List<Node*> leaving;
    old->list_leaves(leaving);
    List<Node*> coming;
    child->list_leaves(coming);
    for (Node* leaf : coming) note_restored(*leaf, entry);
    for (Node* leaf : leaving) {
      if (!child->contains(nullptr, leaf)) note_replaced(*leaf, entry);
    }
    const RegistryLock lock;
    child->parents_.push_back(&entry);
    remove_one<const Entry*>(old->parents_, &entry);
    entry.child = child;
  }

  /// Adds the path of `rest` from each outermost module around this one, the oldest first. Call it
  /// under the lock.
  TINYTENSOR_COLD void list_paths(const std::string& rest, List<Registration::Path>& paths,
                                  std::uint64_t since) const {
    const std::size_t before = paths.size();
    for (const Entry* parent : parents_) {
      const ModuleState& outer = *parent->owner;
      if (outer.parents_.empty() && outer.last_run < since) continue;
      outer.list_paths(text(parent->name, '.', rest), paths, since);
    }
    if (paths.size() == before) paths.push_back({this, rest});
  }

  /// As `contains`, for any model that this module is part of. Call it under the lock.
  [[nodiscard]] TINYTENSOR_COLD bool shares_model_with(const ModuleState* module,
                                                       const Node* leaf) const {
    if (parents_.empty()) return contains(module, leaf);
    bool found = false;
    for (const Entry* parent : parents_) {
      found = found || parent->owner->shares_model_with(module, leaf);
    }
    return found;
  }

  /// A module that a function inside a `Sequential` calls does not get that model's `eval()`.
  TINYTENSOR_COLD void require_mode_of(const ModuleState& model) const {
    if (!training || model.training) return;
    const RegistryLock lock;
    check(model.shares_model_with(this, nullptr),
          "Sequential: a function among its layers calls a module that is not part of the model, ",
          "and is still training after eval(); give the Sequential the module itself, or register ",
          "it in a module of your own");
  }

  List<Shared<Entry>> entries;
  std::string description;
  bool training = true;
  /// For a `Sequential`, its thread's count of nodes when it last ran.
  std::atomic<std::uint64_t> last_run{always};

 private:
  Entry& add(const std::string& name, bool is_parameter) {
    entries.push_back(Shared(new Entry(*this, name, is_parameter)));
    return *entries.back();
  }

  void list_leaves(List<Node*>& leaves) const {
    for (const Shared<Entry>& entry : entries) {
      if (entry->node) leaves.push_back(entry->node.get());
      if (entry->child) entry->child->list_leaves(leaves);
    }
  }

  static void hold(Entry& entry, const NodePtr& leaf) {
    entry.node = leaf;
    if (!leaf) return;
    const RegistryLock lock;
    // From here on it goes by its path, unless it is named anew.
    if (!leaf->registration && leaf->name != entry.name) leaf->name.clear();
    Holders::of(*leaf).entries.push_back(&entry);
  }

  static void release(const Entry& entry) noexcept {
    if (!entry.node->registration) return;
    Holders& holders = Holders::of(*entry.node);
    try {
      if (entry.node.use_count() > 1) {
        std::string path = entry.node->title();
        const RegistryLock lock;
        holders.last_path = std::move(path);
      }
    } catch (const std::bad_alloc&) {  // It then goes without a name.
    }
    const RegistryLock lock;
    remove_one(holders.entries, &entry);
  }

  static void note_replaced(Node& leaf, const Entry& entry) {
    Holders& holders = Holders::of(leaf);
    if (holders.left != &entry) holders.replaced_before = holders.replaced_at;
    holders.replaced_at = next_ticket();
    holders.left = &entry;
  }

  /// A leaf that is put back where it was counts as never replaced.
  static void note_restored(Node& leaf, const Entry& entry) {
    Holders& holders = Holders::of(leaf);
    if (holders.left != &entry) return;
    holders.replaced_at = holders.replaced_before;
    holders.left = nullptr;
  }

  /// The entries that hold this module, the oldest first.
  List<const Entry*> parents_;
};

TINYTENSOR_COLD inline void Holders::list_paths(List<Path>& paths, std::uint64_t since) const {
  const RegistryLock lock;
  for (const Entry* entry : entries) entry->owner->list_paths(entry->name, paths, since);
  if (entries.empty()) paths.push_back({nullptr, last_path});
}

TINYTENSOR_COLD inline void Entry::assign(const NodePtr& value) {
  if (!value || value == node) return ModuleState::replace_leaf(*this, value);
  if (is_parameter) {
    check(value->is_leaf() && !value->detached, "Module: the parameter \"", name,
          "\" cannot be replaced by a Tensor or a computed value, which would never learn; write ",
          name, ".value() = tensor to change its elements, or ", name,
          " = Variable(tensor, true) for a new parameter");
  }
  // A buffer that is updated at every step would otherwise hold all the steps before.
  const bool cut = !value->requires_grad() && (!value->is_leaf() || value->detached);
  ModuleState::replace_leaf(*this, cut ? make_leaf(value->value) : value);
}

TINYTENSOR_COLD inline void Entry::note_use() const {
  if (!is_parameter || !node || !node->requires_grad() || !grad_mode()) return;
  {
    const RegistryLock lock;
    if (function_layer()->shares_model_with(nullptr, node.get())) return;
  }
  fail("Sequential: a function among its layers uses the parameter ", node->label(),
       " of a module that is not part of the model, so it would never learn; give the Sequential ",
       "the module itself, or register it in a module of your own");
}

}  // namespace tinytensor::detail
