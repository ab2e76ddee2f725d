// Defines what traversal.hpp declares. It needs the whole class Module, so module.hpp includes it.
#pragma once

#include <string>
#include <typeinfo>

#include "tinytensor/core/list.hpp"
#include "tinytensor/nn/module.hpp"
#include "tinytensor/nn/registry.hpp"
#include "tinytensor/nn/traversal.hpp"

namespace tinytensor::detail {

/// Takes the place of a submodule that no member holds.
template <class T>
struct StandIn final : Counted {
  explicit StandIn(const Shared<ModuleState>& state) { ModuleAccess::handle(module).adopt(state); }
  nn::Module<T> module;
};

/// The object that `parent` has for a submodule. Each copy of the parent has one of its own.
template <class T>
nn::Module<T>& object_in(const nn::ModuleBase& parent, ModuleSlot& slot) {
  const RegistryLock lock;
  nn::Module<T>* found = nullptr;
  for (const Binding* binding : slot.bindings) {
    const auto* const holder = static_cast<const ModuleHandle*>(binding->holder.load());
    if (holder == nullptr || holder->state() != slot.child) continue;
    auto* const object = dynamic_cast<nn::Module<T>*>(&ModuleAccess::unwrapped(holder->module));
    if (found == nullptr || ModuleAccess::handle(parent).owns(*binding)) found = object;
  }
  if (found != nullptr) return *found;
  if (!slot.stand_in) slot.stand_in = Shared<Counted>(new StandIn<T>(slot.child));
  return static_cast<StandIn<T>&>(*slot.stand_in).module;
}

template <class T>
void add_children(const nn::ModuleBase& parent, const std::string& prefix, bool recurse,
                  List<Submodule>& found) {
  for (const Shared<ModuleSlot>& slot : state_of(parent).slots) {
    bool wanted = slot->child != nullptr;
    for (const Submodule& earlier : found) {
      wanted = wanted && &state_of(*earlier.module) != slot->child.get();
    }
    if (!wanted) continue;
    nn::Module<T>& child = object_in<T>(parent, *slot);
    found.push_back({text(prefix, slot->name), &child, slot->type});
    if (recurse) add_children<T>(child, text(prefix, slot->name, '.'), true, found);
  }
}

template <class T>
List<Submodule> submodules(const nn::Module<T>& module, bool recurse) {
  state_of(module).require_no_lost_assignment();
  List<Submodule> found;
  if (recurse) found.push_back({"", &ModuleAccess::unwrapped(module), &typeid(module)});
  add_children<T>(module, "", recurse, found);
  return found;
}

}  // namespace tinytensor::detail
