// Defines what registry.hpp declares.
#pragma once

#include <new>

#include "tinytensor/autograd/grad_mode.hpp"
#include "tinytensor/core/autocast_mode.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/nn/registry.hpp"

namespace tinytensor::detail {

/// The slots that hold one leaf.
class LeafSlots final : public Registration {
 public:
  static LeafSlots& of(Node& leaf) {
    if (!leaf.registration) leaf.registration = Shared<Registration>(new LeafSlots);
    return static_cast<LeafSlots&>(*leaf.registration);
  }

  void list_paths(List<Path>& paths, std::uint64_t since) const override;

  /// An assignment to `slot` has put the leaf, or a module around it, out.
  void note_replaced(const ModuleSlot& slot) {
    if (replaced_in_ != &slot) replaced_before_ = replaced_at;
    replaced_at = next_timestamp();
    replaced_in_ = &slot;
  }

  /// A leaf that is put back where it was counts as never replaced.
  void note_put_into(const ModuleSlot& slot) {
    if (replaced_in_ != &slot) return;
    replaced_at = replaced_before_;
    replaced_in_ = nullptr;
  }

  /// The oldest first.
  List<const ModuleSlot*> slots;
  /// Its path when it left its last module.
  std::string last_path;

 private:
  const ModuleSlot* replaced_in_ = nullptr;
  std::uint64_t replaced_before_ = 0;
};

TINYTENSOR_DEFINE_COLD void LeafSlots::list_paths(List<Path>& paths, std::uint64_t since) const {
  const RegistryLock lock;
  for (const ModuleSlot* slot : slots) slot->owner->list_paths(slot->name, paths, since);
  if (slots.empty()) paths.push_back({nullptr, last_path});
}

TINYTENSOR_DEFINE_COLD void ModuleSlot::assign(const NodePtr& value) {
  if (!value || value == node) return replace_leaf(value);
  if (is_parameter) {
    check(value->is_leaf() && !value->detached, "Module: the parameter \"", name,
          "\" cannot be replaced by a Tensor or a computed value, which would never learn; write ",
          name, ".value() = tensor to change its elements, or ", name,
          " = Variable(tensor, true) for a new parameter");
  }
  // A module's state is saved and updated in place, so what autocast made narrow is widened.
  if (node && node->value.dtype == DType::float32 && value->value.dtype == DType::bfloat16) {
    return assign(autocaster()->converted(value, DType::float32));
  }
  // A buffer that is updated at every step would otherwise hold the graphs of all steps before.
  const bool drop_history = !value->requires_grad() && (!value->is_leaf() || value->detached);
  replace_leaf(drop_history ? make_leaf(value->value) : value);
}

TINYTENSOR_DEFINE_COLD void ModuleSlot::check_use_in_function() const {
  if (!is_parameter || !node || !node->requires_grad() || !grad_mode()) return;
  {
    const RegistryLock lock;
    if (sequential_in_function()->shares_model_with(nullptr, node.get())) return;
  }
  fail("Sequential: a function among its layers uses the parameter ", node->label(),
       " of a module that is not part of the model, so it would never learn; give the Sequential ",
       "the module itself, or register it in a module of your own");
}

TINYTENSOR_DEFINE_COLD void ModuleSlot::replace_leaf(const NodePtr& leaf) {
  const NodePtr old = node;
  if (leaf == old) return;
  if (old) release_leaf();
  hold_leaf(leaf);
  if (old) LeafSlots::of(*old).note_replaced(*this);
  if (leaf) LeafSlots::of(*leaf).note_put_into(*this);
}

TINYTENSOR_DEFINE_COLD void ModuleSlot::replace_child(const Shared<ModuleState>& replacement) {
  const Shared<ModuleState> old = child;
  if (replacement == old) return;
  List<NamedSlot> leaving;
  old->list_members("", leaving);
  List<NamedSlot> coming;
  replacement->list_members("", coming);
  for (const NamedSlot& member : coming) LeafSlots::of(*member.slot->node).note_put_into(*this);
  for (const NamedSlot& member : leaving) {
    Node& leaf = *member.slot->node;
    if (!replacement->contains(nullptr, &leaf)) LeafSlots::of(leaf).note_replaced(*this);
  }
  const RegistryLock lock;
  replacement->parents_.push_back(this);
  remove_one<const ModuleSlot*>(old->parents_, this);
  child = replacement;
  child_was_replaced = true;
}

TINYTENSOR_DEFINE_COLD bool ModuleSlot::argument_was_reassigned() const {
  const RegistryLock lock;
  bool found = false;
  for (const Binding* binding : bindings) {
    if (!binding->watch_only && binding->holder != nullptr) return false;
    found = found || binding->reassigned;
  }
  return found;
}

TINYTENSOR_DEFINE_COLD void ModuleSlot::hold_leaf(const NodePtr& leaf) {
  node = leaf;
  if (!leaf) return;
  const RegistryLock lock;
  // From here on it goes by its path, unless it is named anew.
  if (!leaf->registration && leaf->name != name) leaf->name.clear();
  LeafSlots::of(*leaf).slots.push_back(this);
}

TINYTENSOR_DEFINE_COLD void ModuleSlot::release_leaf() const noexcept {
  if (!node->registration) return;
  LeafSlots& holders = LeafSlots::of(*node);
  try {
    if (node.use_count() > 1) {
      std::string path = node->title();
      const RegistryLock lock;
      holders.last_path = std::move(path);
    }
  } catch (const std::bad_alloc&) {  // It then goes without a name.
  }
  const RegistryLock lock;
  remove_one(holders.slots, this);
}

// A submodule that ends with this one goes while it still has this parent, so that a graph which
// outlives the model keeps its parameters' full paths.
ModuleState::~ModuleState() {
  for (const Shared<ModuleSlot>& slot : slots) {
    if (slot->node) slot->release_leaf();
    slot->stand_in = nullptr;
    if (slot->child.use_count() > 1) {
      const RegistryLock lock;
      remove_one<const ModuleSlot*>(slot->child->parents_, slot.get());
    }
    slot->child = nullptr;
    slot->owner = nullptr;
  }
}

TINYTENSOR_DEFINE_COLD ModuleSlot& ModuleState::add_slot(const std::string& name,
                                                         bool is_parameter) {
  slots.push_back(Shared(new ModuleSlot(*this, name, is_parameter)));
  return *slots.back();
}

TINYTENSOR_DEFINE_COLD ModuleSlot& ModuleState::add_leaf(const std::string& name,
                                                         const NodePtr& leaf, bool is_parameter) {
  ModuleSlot& slot = add_slot(name, is_parameter);
  slot.hold_leaf(leaf);
  return slot;
}

TINYTENSOR_DEFINE_COLD ModuleSlot& ModuleState::add_child(const std::string& name,
                                                          const Shared<ModuleState>& child,
                                                          const std::type_info& type) {
  check(!child->contains(this, nullptr), "Module: \"", name, "\" would contain itself");
  ModuleSlot& slot = add_slot(name, false);
  const RegistryLock lock;
  child->parents_.push_back(&slot);
  slot.child = child;
  slot.type = &type;
  return slot;
}

TINYTENSOR_DEFINE_COLD void ModuleState::list_members(const std::string& prefix,
                                                      List<NamedSlot>& found) const {
  for (const bool parameters : {true, false}) {
    for (const Shared<ModuleSlot>& slot : slots) {
      if (!slot->node || slot->is_parameter != parameters) continue;
      found.push_back({text(prefix, slot->name), slot.get()});
    }
  }
  for (const Shared<ModuleSlot>& slot : slots) {
    if (slot->child) slot->child->list_members(text(prefix, slot->name, '.'), found);
  }
}

TINYTENSOR_DEFINE_COLD List<NamedSlot> ModuleState::members() const {
  require_no_lost_assignment();
  List<NamedSlot> found;
  list_members("", found);
  return found;
}

TINYTENSOR_DEFINE_COLD List<NamedSlot> ModuleState::parameters() const {
  List<NamedSlot> found;
  for (NamedSlot& member : members()) {
    bool wanted = member.slot->is_parameter;
    for (const NamedSlot& earlier : found)
      wanted = wanted && earlier.slot->node != member.slot->node;
    if (!wanted) continue;
    Node& leaf = *member.slot->node;
    if (leaf.registration->widen != nullptr) leaf.registration->widen(leaf);
    found.push_back(std::move(member));
  }
  return found;
}

TINYTENSOR_DEFINE_COLD void ModuleState::set_training(bool mode) {
  training = mode;
  for (const Shared<ModuleSlot>& slot : slots) {
    if (slot->child) slot->child->set_training(mode);
  }
}

TINYTENSOR_DEFINE_COLD void ModuleState::require_no_lost_assignment(
    const std::string& prefix) const {
  for (const Shared<ModuleSlot>& slot : slots) {
    const char* const call = slot->child ? "register_module" : "register_parameter";
    check(!slot->argument_was_reassigned(), "Module: what was registered as \"", prefix, slot->name,
          "\" has since been assigned to, but the module still has the old one, because the ",
          "result of ", call, " was dropped; write member = ", call, "(\"", slot->name,
          "\", member), or register std::as_const(local) if it is no member");
    if (slot->child) slot->child->require_no_lost_assignment(text(prefix, slot->name, '.'));
  }
}

TINYTENSOR_DEFINE_COLD bool ModuleState::contains(const ModuleState* module,
                                                  const Node* leaf) const {
  bool found = this == module;
  for (const Shared<ModuleSlot>& slot : slots) {
    found = found || (leaf != nullptr && slot->node.get() == leaf) ||
            (slot->child && slot->child->contains(module, leaf));
  }
  return found;
}

TINYTENSOR_DEFINE_COLD bool ModuleState::shares_model_with(const ModuleState* module,
                                                           const Node* leaf) const {
  if (parents_.empty()) return contains(module, leaf);
  bool found = false;
  for (const ModuleSlot* parent : parents_) {
    found = found || parent->owner->shares_model_with(module, leaf);
  }
  return found;
}

TINYTENSOR_DEFINE_COLD void ModuleState::list_paths(const std::string& rest,
                                                    List<Registration::Path>& paths,
                                                    std::uint64_t since) const {
  const std::size_t before = paths.size();
  for (const ModuleSlot* parent : parents_) {
    const ModuleState& outer = *parent->owner;
    if (outer.parents_.empty() && outer.last_run < since) continue;
    outer.list_paths(text(parent->name, '.', rest), paths, since);
  }
  if (paths.size() == before) paths.push_back({this, rest});
}

}  // namespace tinytensor::detail
