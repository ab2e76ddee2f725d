// AnyModule: a module whose class is chosen at run time.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "tinytensor/nn/module.hpp"

namespace tinytensor::nn {

/// Holds any module that takes these inputs and returns a Variable, such as a shortcut that is a
/// `Conv2d` or an `Identity`. It adds nothing to the names of the parameters, and `modules()` and
/// `apply` give the module inside.
template <class First = Variable<float>, class... Rest>
class AnyModule : public Module<typename First::value_type> {
 public:
  /// What the module returns.
  using Output = Variable<typename First::value_type>;

  /// Shares the parameters, buffers and mode of `layer`, as a copy of it does.
  template <std::derived_from<Module<typename First::value_type>> Layer>
  requires(!std::derived_from<Layer, AnyModule>) AnyModule(Layer layer)
      : held_(new HeldAs<Layer>(std::move(layer))) {
    detail::ModuleAccess::handle(*this).adopt(
        detail::ModuleAccess::handle(held_->module()).state());
  }
  /// A copy shares the module. There is no move, so one that is moved from stays whole.
  AnyModule(const AnyModule&) = default;
  /// Shares the other's module, whatever its class.
  AnyModule& operator=(const AnyModule&) = default;
  ~AnyModule() override = default;

  /// Calls the module.
  Output operator()(const First& first, const Rest&... rest) const {
    return call_held(first, rest...);
  }

  /// The module if it is a `Layer`, and otherwise null: Python's `isinstance`.
  template <class Layer>
  [[nodiscard]] Layer* as() const {
    return dynamic_cast<Layer*>(&detail::ModuleAccess::unwrapped(*this));
  }

  [[nodiscard]] bool runs_hooks() const override { return held_->module().runs_hooks(); }

 private:
  struct Held : detail::Counted {
    virtual ModuleBase& module() = 0;
    virtual Output call(const First& first, const Rest&... rest) = 0;
  };

  template <class Layer>
  struct HeldAs final : Held {
    static_assert(std::is_invocable_r_v<Output, Layer&, const First&, const Rest&...>,
                  "the module must take the inputs that AnyModule lists, and return a Variable; "
                  "for two inputs write AnyModule<Variable<float>, Variable<float>>");
    explicit HeldAs(Layer given) : layer(std::move(given)) {}
    ModuleBase& module() override { return layer; }
    Output call(const First& first, const Rest&... rest) override { return layer(first, rest...); }
    Layer layer;
  };

  [[nodiscard]] ModuleBase* inside_any_module() const override { return &held_->module(); }
  [[nodiscard]] Output call_held(const First& first, const Rest&... rest) const {
    return held_->call(first, rest...);
  }

  detail::Shared<Held> held_;
};

}  // namespace tinytensor::nn
