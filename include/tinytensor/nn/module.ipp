// Defines what module.hpp declares.
#pragma once

#include <cstddef>
#include <string_view>
#include <typeinfo>

#include "tinytensor/core/list.hpp"
#include "tinytensor/nn/module.hpp"
#include "tinytensor/nn/registry.hpp"

namespace tinytensor {
namespace detail {

TINYTENSOR_DEFINE ModuleState& state_of(const nn::ModuleBase& module) {
  return *ModuleAccess::handle(module).state();
}

TINYTENSOR_DEFINE_COLD nn::ModuleBase& ModuleAccess::unwrapped(const nn::ModuleBase& module) {
  const nn::ModuleBase* const inside = module.inside_any_module();
  return inside != nullptr ? unwrapped(*inside) : handle(module).module;
}

TINYTENSOR_DEFINE Shared<ForwardHooks>& hooks_of(const nn::ModuleBase& module) {
  return ModuleAccess::handle(module).state()->hooks;
}

/// The name under which a state holds `weight`. That is its path, except in an older state, which
/// has one tensor for all the weights that an ONNX exporter merged.
inline std::string stored_name(const Node& weight, const std::string& path,
                               const Loading& loading) {
  const NodePtr& source = weight.registration->split_from;
  if (!source || loading.has(path) || !path.ends_with(weight.name)) return path;
  const std::string merged = path.substr(0, path.size() - weight.name.size()) + source->name;
  return loading.has(merged) ? merged : path;
}

}  // namespace detail

namespace nn {

TINYTENSOR_DEFINE_COLD StateDict ModuleBase::state_dict() const {
  StateDict state;
  for (const auto& [path, slot] : detail::state_of(*this).members()) {
    detail::StateDictAccess::put(state, path, slot->node->value);
  }
  return state;
}

TINYTENSOR_DEFINE_COLD LoadResult ModuleBase::load_state_dict(const StateDict& state,
                                                              LoadOptions options) const {
  return detail::load_state(*this, state, options);
}

TINYTENSOR_DEFINE_COLD void ModuleBase::plan_load(detail::Loading& loading) const {
  for (const auto& [path, slot] : detail::state_of(*this).members()) {
    detail::Node& leaf = *slot->node;
    const std::string name = detail::stored_name(leaf, path, loading);
    if (leaf.registration->widen != nullptr && loading.has_other_type(name, leaf.value.dtype)) {
      leaf.registration->widen(leaf);
    }
    loading.copy_into(leaf.value, name);
  }
}

TINYTENSOR_DEFINE_COLD void ModuleBase::train(bool training) const {
  detail::state_of(*this).require_no_lost_assignment();
  detail::state_of(*this).set_training(training);
}

TINYTENSOR_DEFINE bool ModuleBase::is_training() const {
  const detail::ModuleState& state = detail::state_of(*this);
  const detail::ModuleState* const sequential = detail::sequential_in_function();
  if (sequential != nullptr && state.training && !sequential->training) {
    const detail::RegistryLock lock;
    detail::check(sequential->shares_model_with(&state, nullptr),
                  "Sequential: a function among its layers calls a module that is not part of the ",
                  "model, and is still training after eval(); give the Sequential the module ",
                  "itself, or register it in a module of your own");
  }
  return state.training;
}

TINYTENSOR_DEFINE void ModuleBase::zero_grad() const {
  for (const auto& [path, slot] : detail::state_of(*this).parameters()) {
    slot->node->clear_grad();
  }
}

TINYTENSOR_DEFINE_COLD void ModuleBase::to(Device device) const {
  // All copies are made first, so that a device that runs out of memory leaves the model whole.
  const detail::List<detail::NamedSlot> members = detail::state_of(*this).members();
  detail::List<detail::RawTensor> values(members.size());
  detail::List<detail::RawTensor> grads(members.size());
  for (std::size_t i = 0; i < members.size(); ++i) {
    const detail::Node& node = *members[i].slot->node;
    if (node.value.device() == device) continue;
    values[i] = detail::to_device(node.value, device);
    if (node.grad().defined()) grads[i] = detail::to_device(node.grad(), device);
  }
  for (std::size_t i = 0; i < members.size(); ++i) {
    detail::Node& node = *members[i].slot->node;
    if (values[i].defined()) node.value = std::move(values[i]);
    if (grads[i].defined()) node.set_grad(std::move(grads[i]));
  }
}

// The class itself must be one of ours, since one derived from it may have another operator().
// tests/lint/test_hooks.py checks that all of ours keep this promise.
TINYTENSOR_DEFINE_COLD bool ModuleBase::runs_hooks() const {
  const std::string_view mangled = typeid(*this).name();
  // A plain Module is a copy of the base of some other class, which may be a user's.
  return mangled.starts_with("N10tinytensor2nn") &&
         !mangled.starts_with("N10tinytensor2nn6ModuleI");
}

TINYTENSOR_DEFINE_COLD void ModuleBase::set_description(const std::string& description) {
  detail::state_of(*this).description = description;
}

template <Floating T>
std::vector<Variable<T>> Module<T>::parameters() const {
  const detail::List<detail::NamedSlot> found = detail::state_of(*this).parameters();
  std::vector<Variable<T>> all(found.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = detail::variable<T>(found[i].slot->node);
  return all;
}

template <Floating T>
std::vector<std::pair<std::string, Variable<T>>> Module<T>::named_parameters() const {
  std::vector<std::pair<std::string, Variable<T>>> all;
  for (const auto& [path, slot] : detail::state_of(*this).parameters()) {
    all.emplace_back(path, detail::variable<T>(slot->node));
  }
  return all;
}

template <Floating T>
void Module<T>::requires_grad_(bool required) const {
  for (const Variable<T>& parameter : parameters()) parameter.requires_grad_(required);
}

template <Floating T>
std::vector<std::pair<std::string, Module<T>&>> Module<T>::with_paths(bool recurse) const {
  std::vector<std::pair<std::string, Module&>> all;
  for (const detail::Submodule& one : detail::submodules(*this, recurse)) {
    all.emplace_back(one.path, static_cast<Module&>(*one.module));
  }
  return all;
}

template <Floating T>
detail::ForwardHooksOf<T>& Module<T>::hooks_to_add_to(const char* caller) const {
  detail::check(
      runs_hooks(), caller,
      ": the hook would never fire, because this module's class has its own operator(); ",
      "let that return with_hooks(x, function), and override runs_hooks() to return true");
  detail::Shared<detail::ForwardHooks>& hooks = detail::hooks_of(*this);
  if (!hooks) hooks = detail::Shared<detail::ForwardHooks>(new detail::ForwardHooksOf<T>);
  return static_cast<detail::ForwardHooksOf<T>&>(*hooks);
}

template <Floating T>
Variable<T> Module<T>::register_parameter(const std::string& name, const Tensor<T>& value) {
  return as_member(name, Variable<T>(value, value.defined()), true);
}

template <Floating T>
Variable<T> Module<T>::register_parameter(const std::string& name, const Variable<T>& leaf) {
  detail::Access::inside(leaf).stop_watching();
  detail::widen_leaf(leaf);
  return as_member(name, detail::variable<T>(detail::node_of(leaf)), true);
}

template <Floating T>
Variable<T> Module<T>::register_parameter(const std::string& name, Variable<T>& leaf) {
  Variable<T> member = register_parameter(name, std::as_const(leaf));
  detail::ModuleAccess::handle(*this).watch(detail::Access::inside(leaf));
  return member;
}

}  // namespace nn
}  // namespace tinytensor
