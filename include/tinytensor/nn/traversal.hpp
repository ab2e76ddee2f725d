// Visits the modules of a model, as the objects that its forward pass calls.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/nn/hooks.hpp"

namespace tinytensor {
namespace detail {

struct Submodule {
  std::string path;
  nn::ModuleBase* module = nullptr;
  /// The class that it was registered with. `module` is a plain `Module` in its place if the result
  /// of `register_module` was dropped.
  const std::type_info* type = nullptr;
};

/// The children of `module`, or with `recurse` the module and all below it, each before its
/// children. A shared one comes once.
template <class T>
List<Submodule> submodules(const nn::Module<T>& module, bool recurse);

// Declared only, to find the type of a function's one parameter.
template <class Result, class Parameter>
Parameter parameter_of(Result (*)(Parameter));
template <class Result, class Class, class Parameter>
Parameter parameter_of(Result (Class::*)(Parameter));
template <class Result, class Class, class Parameter>
Parameter parameter_of(Result (Class::*)(Parameter) const);

/// A null pointer to the class of module that `function` takes.
template <class T, class Function>
auto visited_class(const Function& function) {
  if constexpr (std::is_invocable_v<Function&, nn::Module<T>&>) {
    return static_cast<nn::Module<T>*>(nullptr);
  } else if constexpr (std::is_pointer_v<Function>) {
    return static_cast<std::remove_cvref_t<decltype(parameter_of(function))>*>(nullptr);
  } else {
    using Parameter = decltype(parameter_of(&Function::operator()));
    return static_cast<std::remove_cvref_t<Parameter>*>(nullptr);
  }
}

/// Calls `function` on each `Layer` below `one`, and then on `one` if it is a `Layer`.
template <class T, class Layer, class Function>
void visit_layers(const Submodule& one, Function& function) {
  for (const Submodule& child : submodules(static_cast<nn::Module<T>&>(*one.module), false)) {
    visit_layers<T, Layer>(child, function);
  }
  auto* const layer = dynamic_cast<Layer*>(one.module);
  check(layer != nullptr || *one.type != typeid(Layer), "apply: the layer \"", one.path,
        "\" cannot be visited, because the result of register_module was dropped; keep it as a ",
        "member");
  if (layer != nullptr) function(*layer);
}

}  // namespace detail

namespace nn {

/// Modules of any classes, by reference. It is valid for as long as their model is.
template <Floating T>
class ModuleRange {
 public:
  /// Steps through the modules.
  class Iterator {
   public:
    /// The module that it points at.
    Module<T>& operator*() const;
    /// Moves on to the next.
    Iterator& operator++() {
      ++place_;
      return *this;
    }
    /// Whether both point at the same place.
    bool operator==(const Iterator&) const = default;

   private:
    friend ModuleRange;
    explicit Iterator(const detail::Submodule* place) : place_(place) {}

    const detail::Submodule* place_;
  };

  /// The number of modules.
  [[nodiscard]] std::size_t size() const { return inside_.size(); }
  /// Points at the first module.
  [[nodiscard]] Iterator begin() const { return Iterator(inside_.begin()); }
  /// Points past the last module.
  [[nodiscard]] Iterator end() const { return Iterator(inside_.end()); }

  /// The module at a position.
  Module<T>& operator[](std::size_t index) const {
    detail::check(index < size(), "modules: index ", index, " is out of range for ", size());
    return *Iterator(inside_.begin() + index);
  }

 private:
  friend detail::Access;
  ModuleRange(detail::Access /*key*/, detail::List<detail::Submodule> found)
      : inside_(std::move(found)) {}

  detail::List<detail::Submodule> inside_;
};

}  // namespace nn
}  // namespace tinytensor
