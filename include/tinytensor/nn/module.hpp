// Module: the base of every layer and model, which knows their parameters by name.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/core/refusal.hpp"
#include "tinytensor/nn/hooks.hpp"
#include "tinytensor/nn/module_handle.hpp"
#include "tinytensor/nn/traversal.hpp"
#include "tinytensor/state/loading.hpp"

// Stands beside a layer's operator(), which would hide one in the base class.
#define TINYTENSOR_REFUSE_OTHER_INPUTS                                                   \
  TINYTENSOR_REFUSE((OperandNotOf<T> Given, class... Others),                            \
                    "the input needs the layer's element type: write cast<float>(x) or " \
                    "cast<double>(x)",                                                   \
                    void operator()(const Given&, const Others&...) const)

namespace tinytensor {

namespace detail {
struct ModuleAccess;
}

namespace nn {

/// Any module, whatever its element type. Derive from `Module`, not from this.
class ModuleBase {
 public:
  virtual ~ModuleBase() = default;

  /// The parameters and buffers under PyTorch's names. It shares their elements.
  [[nodiscard]] StateDict state_dict() const;

  /// Copies the values in. If any does not fit, the error lists them all and nothing changes.
  // NOLINTNEXTLINE(modernize-use-nodiscard): the result is of use only if the load is not strict
  LoadResult load_state_dict(const StateDict& state, LoadOptions options = {}) const;

  /// Sets the mode of this module and those below it. Dropout and batch norm depend on it.
  void train(bool training = true) const;
  /// `train(false)`.
  void eval() const { train(false); }
  /// Whether it is in training mode.
  [[nodiscard]] bool is_training() const;

  /// Forgets every parameter's gradient.
  void zero_grad() const;

  /// Moves the parameters, their gradients and the buffers. Handles on them stay valid.
  void to(Device device) const;

  /// Whether its `operator()` goes through `with_hooks`, as that of every class in `nn` does. If
  /// yours does, override this. Otherwise a hook would never fire, so registering one throws.
  [[nodiscard]] virtual bool runs_hooks() const;

 protected:
  /// A module with no members.
  ModuleBase() : handle_(*this) {}
  /// A copy shares the parameters, buffers and submodules.
  ModuleBase(const ModuleBase& other) noexcept : handle_(*this, other.handle_, false) {}
  /// Shares them too, and the other stays whole.
  ModuleBase(ModuleBase&& other) noexcept : handle_(*this, other.handle_, true) {}
  /// If this is a registered submodule, the other replaces it in its parent.
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment,cert-oop54-cpp): `assign` allows for it
  ModuleBase& operator=(const ModuleBase& other) {
    handle_.assign(other.handle_, false);
    return *this;
  }
  /// The same, from a module that is moved.
  // NOLINTNEXTLINE(performance-noexcept-move-constructor): a parent may refuse the module
  ModuleBase& operator=(ModuleBase&& other) {
    handle_.assign(other.handle_, true);
    return *this;
  }

  /// The settings that a printed summary shows after the class's name.
  void set_description(const std::string& description);

 private:
  friend detail::LoadAccess;
  friend detail::ModuleAccess;
  static constexpr std::string_view checkpoint_kind = "model";

  void plan_load(detail::Loading& loading) const;
  /// Null, except in an `AnyModule`.
  [[nodiscard]] virtual ModuleBase* inside_any_module() const { return nullptr; }

  detail::ModuleHandle handle_;
};

}  // namespace nn

namespace detail {

/// The library's way into a module.
struct ModuleAccess {
  static ModuleHandle& handle(nn::ModuleBase& module) { return module.handle_; }
  static const ModuleHandle& handle(const nn::ModuleBase& module) { return module.handle_; }
  /// The module itself, or the one inside an `AnyModule`.
  static nn::ModuleBase& unwrapped(const nn::ModuleBase& module);

  /// Registers `member` in `parent`, with a binding among `bindings`.
  template <class Child>
  static void add_member(nn::ModuleBase& parent, const std::string& name, const Child& member,
                         Bindings& bindings) {
    ModuleHandle::AssignModule assign = nullptr;
    // A vector claims that it can be assigned whatever it holds, and fails to compile if that is
    // not so. A class that is copied without throwing holds no container.
    if constexpr (std::is_nothrow_copy_constructible_v<Child> && std::is_copy_assignable_v<Child>) {
      assign = [](nn::ModuleBase& target, const nn::ModuleBase& source) {
        static_cast<Child&>(target) = static_cast<const Child&>(source);
      };
    }
    handle(parent).add_member_child(name, handle(member), assign, bindings);
  }
};

/// Its class is in nn/registry.hpp.
ModuleState& state_of(const nn::ModuleBase& module);

/// For a layer's description.
template <class T>
const char* no_bias(const Variable<T>& bias) {
  return bias.defined() ? "" : ", bias=false";
}

}  // namespace detail

namespace nn {

/// Derive from it, register each layer and parameter, and give the class an `operator()`.
/// A module is a handle: a copy shares its parameters, buffers and mode. Assigning to a registered
/// member replaces it in the module, and in every copy.
template <Floating T = float>
class Module : public ModuleBase {
 public:
  /// The element type.
  using value_type = T;

  /// Every parameter of this module and those below it; a shared one comes once.
  [[nodiscard]] std::vector<Variable<T>> parameters() const;

  /// As `parameters()`, each with its path, such as "fc.weight".
  [[nodiscard]] std::vector<std::pair<std::string, Variable<T>>> named_parameters() const;

  /// Freezes every parameter, or lets it learn again.
  void requires_grad_(bool required = true) const;

  /// This module and all below it, each before its children. A shared one comes once.
  [[nodiscard]] ModuleRange<T> modules() const {
    return detail::Access::wrap<ModuleRange<T>>(detail::submodules(*this, true));
  }
  /// The modules directly below this one.
  [[nodiscard]] ModuleRange<T> children() const {
    return detail::Access::wrap<ModuleRange<T>>(detail::submodules(*this, false));
  }

  /// As `modules()`, each with its path, such as "blocks.0.fc". That of this module is empty.
  [[nodiscard]] std::vector<std::pair<std::string, Module&>> named_modules() const {
    return with_paths(true);
  }
  /// As `children()`, each with its name.
  [[nodiscard]] std::vector<std::pair<std::string, Module&>> named_children() const {
    return with_paths(false);
  }

  /// Calls `function` on every module below this one, children first, and then on this one. A
  /// function that takes a class, such as `Linear<T>&`, is called on the modules of that class.
  template <class Function>
  void apply(Function function) const {
    using Layer = std::remove_pointer_t<decltype(detail::visited_class<T>(function))>;
    detail::visit_layers<T, Layer>({"", &detail::ModuleAccess::unwrapped(*this), &typeid(*this)},
                                   function);
  }

  /// Calls `hook(module, inputs, output)` after every call of this module or a copy of it. A
  /// Variable that it returns replaces the output. Throws unless `runs_hooks()`.
  template <class Hook>
  RemovableHandle register_forward_hook(Hook hook) const {
    return hooks_to_add_to("register_forward_hook").add_after(std::move(hook));
  }

  /// Calls `hook(module, inputs)` before every call. A Variable that it returns replaces the first
  /// input. Throws unless `runs_hooks()`.
  template <class Hook>
  RemovableHandle register_forward_pre_hook(Hook hook) const {
    return hooks_to_add_to("register_forward_pre_hook").add_before(std::move(hook));
  }

 protected:
  /// Returns `forward(x)`, and runs the module's hooks around that. The result is a Variable, or a
  /// struct with one named `output`.
  template <Operand X, class Forward>
  auto with_hooks(const X& x, const Forward& forward) const {
    if (detail::hooks_of(*this)) return detail::call_between_hooks<T>(*this, forward, x);
    return forward(x);
  }
  /// The same for two inputs.
  template <Operand X, Operand Y, class Forward>
  auto with_hooks(const X& x, const Y& y, const Forward& forward) const {
    if (detail::hooks_of(*this)) return detail::call_between_hooks<T>(*this, forward, x, y);
    return forward(x, y);
  }
  /// The same for three inputs.
  template <Operand X, Operand Y, Operand Z, class Forward>
  auto with_hooks(const X& x, const Y& y, const Z& z, const Forward& forward) const {
    if (detail::hooks_of(*this)) return detail::call_between_hooks<T>(*this, forward, x, y, z);
    return forward(x, y, z);
  }

  /// Makes a learning leaf of `value`. An undefined one, such as an absent bias, is not listed
  /// until a parameter is assigned to the member.
  Variable<T> register_parameter(const std::string& name, const Tensor<T>& value);

  /// Registers a leaf that exists already, which ties it to its other uses. It learns only if it
  /// has `requires_grad`.
  Variable<T> register_parameter(const std::string& name, const Variable<T>& leaf);

  /// The same. If the result is dropped and `leaf` is assigned to, the module's next use throws.
  Variable<T> register_parameter(const std::string& name, Variable<T>& leaf);

  /// Registers state that is saved and moved with the module but does not learn.
  template <Element U>
  Variable<U> register_buffer(const std::string& name, const Tensor<U>& value) {
    return as_member(name, Variable<U>(value), false);
  }

  /// The same for the value of a Variable, such as one that is computed from another buffer.
  template <Element U>
  Variable<U> register_buffer(const std::string& name, const Variable<U>& value) {
    detail::check(!value.defined() || !value.requires_grad(), "Module: the buffer \"", name,
                  "\" would lose its gradient; register its value(), or a parameter");
    return register_buffer(name, value.defined() ? value.value() : Tensor<U>());
  }

  /// Makes `child` part of this module. The result is the member.
  template <std::derived_from<Module> Child>
  Child register_module(const std::string& name, Child&& child) {
    using detail::ModuleAccess;
    ModuleAccess::handle(child).stop_watching();
    Child member(std::forward<Child>(child));
    ModuleAccess::add_member(*this, name, member, ModuleAccess::handle(*this).own_bindings());
    return member;
  }

  /// The same for a copy of `child`.
  template <std::derived_from<Module> Child>
  Child register_module(const std::string& name, const Child& child) {
    detail::ModuleAccess::handle(child).stop_watching();
    return register_module(name, Child(child));
  }

  /// The same. If the result is dropped and `child` is assigned to, the module's next use throws.
  template <std::derived_from<Module> Child>
  Child register_module(const std::string& name, Child& child) {
    Child member = register_module(name, std::as_const(child));
    detail::ModuleAccess::handle(*this).watch(detail::ModuleAccess::handle(child));
    return member;
  }

 private:
  [[nodiscard]] std::vector<std::pair<std::string, Module&>> with_paths(bool recurse) const;
  [[nodiscard]] detail::ForwardHooksOf<T>& hooks_to_add_to(const char* caller) const;

  template <class U>
  Variable<U> as_member(const std::string& name, Variable<U> leaf, bool is_parameter) {
    detail::ModuleHandle& handle = detail::ModuleAccess::handle(*this);
    handle.add_leaf(name, detail::Access::inside(leaf), is_parameter, handle.own_bindings());
    return leaf;
  }
};

// Defined here, since it needs the whole of Module.
template <Floating T>
Module<T>& ModuleRange<T>::Iterator::operator*() const {
  return static_cast<Module<T>&>(*place_->module);
}

}  // namespace nn
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/module.ipp"
#include "tinytensor/nn/module_handle.ipp"
#include "tinytensor/nn/traversal.ipp"
#endif
