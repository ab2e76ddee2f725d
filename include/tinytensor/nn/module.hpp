// Module: the base of every layer and model, which knows their parameters by name.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/nn/module_base.hpp"
#include "tinytensor/state/loading.hpp"

namespace tinytensor {
namespace nn {

/// Derive from it, register each layer and parameter, and give the class an `operator()`.
/// A module is a handle: a copy shares its parameters, buffers and mode. Assigning to a registered
/// member replaces it in the module, and in every copy.
template <Floating T = float>
class Module : public detail::ModuleBase {
 public:
  /// The element type.
  using value_type = T;

  /// Every parameter of this module and those below it; a shared one comes once.
  [[nodiscard]] std::vector<Variable<T>> parameters() const {
    std::vector<Variable<T>> all;
    for_each_parameter([&](const std::string&, const Variable<T>& one) { all.push_back(one); });
    return all;
  }

  /// As `parameters()`, each with its path, such as "fc.weight".
  [[nodiscard]] std::vector<std::pair<std::string, Variable<T>>> named_parameters() const {
    std::vector<std::pair<std::string, Variable<T>>> all;
    for_each_parameter(
        [&](const std::string& path, const Variable<T>& one) { all.emplace_back(path, one); });
    return all;
  }

  /// The parameters and buffers under PyTorch's names. It shares their elements.
  [[nodiscard]] StateDict state_dict() const {
    StateDict state;
    detail::state_of(*this).for_each_member([&](const std::string& path, const Member& member) {
      detail::StateDictAccess::put(state, path, member.node->value);
    });
    return state;
  }

  /// Copies the values in. If any does not fit, the error lists them all and nothing changes.
  // NOLINTNEXTLINE(modernize-use-nodiscard): the result is of use only if the load is not strict
  LoadResult load_state_dict(const StateDict& state, LoadOptions options = {}) const {
    return detail::load_state(*this, state, options);
  }

  /// Sets the mode of this module and those below it. Dropout and batch norm depend on it.
  void train(bool training = true) const {
    detail::state_of(*this).for_each_module(
        "", [&](const std::string&, detail::ModuleState& module) { module.training = training; });
  }
  /// `train(false)`.
  void eval() const { train(false); }
  /// Whether it is in training mode.
  [[nodiscard]] bool is_training() const {
    const detail::ModuleState& state = detail::state_of(*this);
    if (detail::function_layer() != nullptr) state.require_mode_of(*detail::function_layer());
    return state.training;
  }

  /// Freezes every parameter, or lets it learn again.
  void requires_grad_(bool required = true) const {
    for (const Variable<T>& parameter : parameters()) parameter.requires_grad_(required);
  }

  /// Forgets every parameter's gradient.
  void zero_grad() const {
    for (const Variable<T>& parameter : parameters()) parameter.zero_grad();
  }

  /// Moves the parameters, their gradients and the buffers. Handles on them stay valid.
  void to(Device device) const {
    struct Moved {
      detail::Node* node;
      detail::RawTensor value, grad;
    };
    detail::List<Moved> all;
    detail::state_of(*this).for_each_member([&](const std::string&, const Member& member) {
      const detail::RawTensor grad = member.node->grad();
      if (member.node->value.device() == device) return;
      all.push_back({member.node.get(), detail::to_device(member.node->value, device),
                     grad.defined() ? detail::to_device(grad, device) : grad});
    });
    for (Moved& moved : all) {
      moved.node->value = std::move(moved.value);
      if (moved.grad.defined()) moved.node->set_grad(std::move(moved.grad));
    }
  }

 protected:
  /// Makes a learning leaf of `value`. An undefined one, such as an absent bias, is not listed
  /// until a parameter is assigned to the member.
  Variable<T> register_parameter(const std::string& name, const Tensor<T>& value) {
    return as_member(name, Variable<T>(value, value.defined()), true);
  }

  /// Registers a leaf that exists already, which ties it to its other uses. It learns only if it
  /// has `requires_grad`.
  Variable<T> register_parameter(const std::string& name, const Variable<T>& leaf) {
    detail::Access::inside(leaf).forget_doubt();
    return as_member(name, detail::variable<T>(detail::node_of(leaf)), true);
  }

  /// The same. If the result is dropped and `leaf` is assigned to, the module's next use throws.
  Variable<T> register_parameter(const std::string& name, Variable<T>& leaf) {
    Variable<T> member = register_parameter(name, std::as_const(leaf));
    detail::ModuleAccess::doubt(*this, detail::Access::inside(leaf));
    return member;
  }

  /// Registers state that is saved and moved with the module but does not learn.
  template <Element U>
  Variable<U> register_buffer(const std::string& name, const Tensor<U>& value) {
    return as_member(name, Variable<U>(value), false);
  }

  /// Makes `child` part of this module. The result is the member.
  template <std::derived_from<Module> Child>
  Child register_module(const std::string& name, Child&& child) {
    using detail::ModuleAccess;
    ModuleAccess::membership(child).forget_doubt();
    Child member(std::forward<Child>(child));
    ModuleAccess::seat(member, ModuleAccess::add_child(*this, name, member),
                       ModuleAccess::seats(*this));
    return member;
  }

  /// The same for a copy of `child`.
  template <std::derived_from<Module> Child>
  Child register_module(const std::string& name, const Child& child) {
    detail::ModuleAccess::membership(child).forget_doubt();
    return register_module(name, Child(child));
  }

  /// The same. If the result is dropped and `child` is assigned to, the module's next use throws.
  template <std::derived_from<Module> Child>
  Child register_module(const std::string& name, Child& child) {
    Child member = register_module(name, std::as_const(child));
    detail::ModuleAccess::doubt(*this, detail::ModuleAccess::membership(child));
    return member;
  }

  /// The settings that a printed summary shows after the class's name.
  void set_description(const std::string& description) {
    detail::state_of(*this).description = description;
  }

 private:
  friend detail::LoadAccess;
  static constexpr std::string_view checkpoint_kind = "model";
  using Member = detail::Entry;

  template <class Visit>
  void for_each_parameter(const Visit& visit) const {
    detail::List<const detail::Node*> seen;
    detail::state_of(*this).for_each_member([&](const std::string& path, const Member& member) {
      if (!member.is_parameter || std::count(seen.begin(), seen.end(), member.node.get())) return;
      seen.push_back(member.node.get());
      visit(path, detail::variable<T>(member.node));
    });
  }

  template <class U>
  TINYTENSOR_COLD Variable<U> as_member(const std::string& name, Variable<U> leaf,
                                        bool is_parameter) {
    detail::ModuleAccess::add_leaf(*this, name, detail::Access::inside(leaf), is_parameter,
                                   detail::ModuleAccess::seats(*this));
    return leaf;
  }

  /// An older state has one tensor for all the weights that an ONNX exporter merged.
  template <class Loading>
  static std::string stored_name(const detail::Node& weight, const std::string& path,
                                 const Loading& loading) {
    const detail::NodePtr& source = weight.registration->split_from;
    if (!source || loading.has(path) || !path.ends_with(weight.name)) return path;
    const std::string merged = path.substr(0, path.size() - weight.name.size()) + source->name;
    return loading.has(merged) ? merged : path;
  }

  template <class Loading>
  void plan_load(Loading& loading) const {
    detail::state_of(*this).for_each_member([&](const std::string& path, const Member& member) {
      loading.copy_into(member.node->value, stored_name(*member.node, path, loading));
    });
  }
};

}  // namespace nn

namespace detail {

template <class M>
concept AnyModule =
    std::derived_from<M, nn::Module<float>> || std::derived_from<M, nn::Module<double>>;

/// For a layer's description.
template <class T>
const char* no_bias(const Variable<T>& bias) {
  return bias.defined() ? "" : ", bias=false";
}

}  // namespace detail
}  // namespace tinytensor
