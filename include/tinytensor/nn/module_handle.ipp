// Defines what module_handle.hpp declares. It needs the whole class ModuleBase, so module.hpp
// includes it.
#pragma once

#include <cstddef>
#include <new>
#include <typeinfo>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/nn/module.hpp"
#include "tinytensor/nn/registry.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD void drop_stale_offers() {
  List<BindingOffer>& offers = binding_offers();
  for (std::size_t i = offers.size(); i-- > 0;) {
    if (offers[i].fresh->open && offers[i].time == last_serial()) continue;
    offers[i] = std::move(offers.back());
    offers.pop_back();
  }
}

/// Whether `other`, a binding of another copy of the module, was made for `member` and is unused
/// because the two copies share that member. A module that is destroyed has lost its own members,
/// so any that is left is shared. One that is `assigned` to still has them, and a member is shared
/// only if a copy of the whole class, and not just of a base, did not copy it.
inline bool shares_member(const Binding& other, const Membership* member,
                          const ModuleHandle* assigned) noexcept {
  if (member == nullptr || other.made_for != member || other.kept_open) return false;
  if (assigned == nullptr) return true;
  const ModuleHandle* const copy = other.module;
  if (copy == nullptr) return false;
  const nn::ModuleBase& one = assigned->module;
  const nn::ModuleBase& another = copy->module;
  return typeid(one) == typeid(another);
}

/// Closes `binding`, unless another than `closing` can keep it open. Call it under the lock.
TINYTENSOR_DEFINE_COLD void close_or_hand_over(const Shared<Binding>& binding,
                                               const Binding* closing,
                                               const ModuleHandle* assigned) noexcept {
  List<Binding*>& all = static_cast<ModuleSlot&>(*binding->slot).bindings;
  for (Binding* other : all) {
    if (other == closing || !shares_member(*other, binding->holder, assigned)) continue;
    binding->outlives_module = true;
    other->kept_open = binding;
    return;
  }
  binding->open = false;
  remove_one(all, binding.get());
}

Bindings::~Bindings() { close(nullptr); }

TINYTENSOR_DEFINE_COLD const Shared<Binding>& Bindings::add(Slot& slot, bool watch_only) {
  all_.push_back(Shared(new Binding(Shared<Slot>::again(slot), watch_only)));
  const RegistryLock lock;
  static_cast<ModuleSlot&>(slot).bindings.push_back(all_.back().get());
  return all_.back();
}

TINYTENSOR_DEFINE_COLD bool Bindings::contains(const Binding& binding) const {
  bool found = false;
  for (const Shared<Binding>& one : all_) found = found || one.get() == &binding;
  return found;
}

TINYTENSOR_DEFINE_COLD void Bindings::offer_copies(const ModuleHandle& module, Bindings& original,
                                                   std::uintptr_t distance, bool moving) {
  close(&module);
  drop_stale_offers();
  // Offers are searched from the back, so the first member's goes last.
  for (std::size_t i = original.all_.size(); i-- > 0;) {
    const Shared<Binding>& binding = original.all_[i];
    const Membership* const holder = binding->holder;
    const Membership* const member = holder != nullptr ? holder : binding->made_for.load();
    if (member == nullptr) continue;
    const Shared<Binding>& fresh = add(*binding->slot, binding->watch_only);
    if (!moving) fresh->made_for = member;
    if (holder == nullptr) continue;
    binding_offers().push_back({binding, fresh, distance, last_serial(), moving});
  }
  // Back to the order of registration.
  for (std::size_t i = 0; i < all_.size() / 2; ++i) std::swap(all_[i], all_[all_.size() - 1 - i]);
  if (moving) all_.swap(original.all_);
  for (const Shared<Binding>& binding : all_) binding->module = &module;
}

TINYTENSOR_DEFINE_COLD void Bindings::close(const ModuleHandle* assigned) noexcept {
  for (const Shared<Binding>& binding : all_) {
    const RegistryLock lock;
    if (binding->kept_open) {
      close_or_hand_over(std::exchange(binding->kept_open, nullptr), binding.get(), nullptr);
    }
    close_or_hand_over(binding, binding.get(), assigned);
  }
  all_.clear();
}

ModuleHandle::ModuleHandle(nn::ModuleBase& owner) : module(owner), state_(new ModuleState) {}

ModuleHandle::ModuleHandle(nn::ModuleBase& owner, const ModuleHandle& other, bool moving) noexcept
    : module(owner) {
  note_copied_from(other, moving);
  try {
    share_state_of(other, moving);
  } catch (const std::bad_alloc&) {  // It then has no state, and `state()` throws that again.
  }
}

ModuleHandle::~ModuleHandle() {}

TINYTENSOR_DEFINE const Shared<ModuleState>& ModuleHandle::state() const {
  if (!state_) throw std::bad_alloc();
  return state_;
}

TINYTENSOR_DEFINE_COLD void ModuleHandle::share_state_of(const ModuleHandle& other, bool moving) {
  const std::uintptr_t distance =
      reinterpret_cast<std::uintptr_t>(this) - reinterpret_cast<std::uintptr_t>(&other);
  bindings_.offer_copies(*this, other.bindings_, distance, moving);
  state_ = other.state();
}

TINYTENSOR_DEFINE_COLD void ModuleHandle::assign(const ModuleHandle& other, bool moving) {
  if (this == &other) return;
  if (auto* const place = static_cast<ModuleSlot*>(slot())) {
    // When `replace_in_parent` assigns to the other copies, they find the slot changed already.
    if (place->child == state_ && state_ != other.state_) replace_in_parent(*place, other);
    forget_copies();
  } else if (const auto* const watched = static_cast<const ModuleSlot*>(watched_slot())) {
    note_watcher_assigned(other, moving, watched->child != other.state_);
  } else {
    note_copied_from(other, moving);
  }
  share_state_of(other, moving);
}

TINYTENSOR_DEFINE_COLD void ModuleHandle::replace_in_parent(ModuleSlot& place,
                                                            const ModuleHandle& other) {
  check(!other.state()->contains(place.owner, nullptr), "Module: \"", place.name,
        "\" would contain itself");
  // The same member in the other copies of the parent.
  List<nn::ModuleBase*> twins;
  {
    const RegistryLock lock;
    for (const Binding* binding : place.bindings) {
      const auto* const twin = static_cast<const ModuleHandle*>(binding->holder.load());
      if (twin != nullptr && twin != this && !binding->watch_only) twins.push_back(&twin->module);
    }
  }
  const nn::ModuleBase& replacement = other.module;
  const bool same_class = typeid(module) == *place.type && typeid(replacement) == *place.type;
  check(twins.empty() || (same_class && place.assign_module != nullptr), "Module: \"", place.name,
        "\" cannot be replaced while its parent has copies, as in a Sequential, because its ",
        "class holds a string, a container or a module of a derived class; assign before the ",
        "parent is copied, or copy the values with load_state_dict");
  place.replace_child(other.state_);
  for (nn::ModuleBase* twin : twins) place.assign_module(*twin, replacement);
}

TINYTENSOR_DEFINE_COLD void ModuleHandle::check_name(const std::string& name) const {
  check(!name.empty() && name.find('.') == std::string::npos, "Module: the name \"", name,
        "\" must not be empty or hold a dot");
  for (const Shared<ModuleSlot>& place : state()->slots) {
    check(place->name != name, "Module: the name \"", name,
          "\" is registered twice; to replace it, assign to the member");
  }
}

TINYTENSOR_DEFINE_COLD void ModuleHandle::add_leaf(const std::string& name,
                                                   const NodeHandle& member, bool is_parameter,
                                                   Bindings& bindings) {
  check_name(name);
  const NodePtr& leaf = member.node();
  check(!leaf || leaf->is_leaf(), "Module: the parameter \"", name,
        "\" must be a leaf; register its value()");
  if (leaf) leaf->detached = false;
  member.bind(bindings.add(state()->add_leaf(name, leaf, is_parameter)));
}

TINYTENSOR_DEFINE_COLD ModuleSlot& ModuleHandle::add_child(const std::string& name,
                                                           const ModuleHandle& child) {
  check_name(name);
  const nn::ModuleBase& whole = child.module;
  return state()->add_child(name, child.state(), typeid(whole));
}

TINYTENSOR_DEFINE_COLD void ModuleHandle::add_member_child(const std::string& name,
                                                           const ModuleHandle& member,
                                                           AssignModule assign_module,
                                                           Bindings& bindings) {
  ModuleSlot& place = add_child(name, member);
  place.assign_module = assign_module;
  member.bind(bindings.add(place));
}

TINYTENSOR_DEFINE_COLD void ModuleHandle::watch(const Membership& argument) {
  if (argument.slot() == nullptr) argument.bind(bindings_.add(*state()->slots.back(), true));
}

}  // namespace tinytensor::detail
