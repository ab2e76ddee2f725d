// What `Variable::register_hook` puts on a node. It is all templates, so that a program without
// hooks compiles none of it.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "tinytensor/autograd/grad_mode.hpp"
#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/autocast_mode.hpp"
#include "tinytensor/core/hook_list.hpp"
#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor::detail {

template <class T>
class GradientHooksOf final : public GradientHooks {
 public:
  /// Those of `node`, which gets them now if it has none. `caller` is for the error.
  static GradientHooksOf& of(Node& node, const char* caller) {
    check(node.requires_grad(), caller, ": ", node.label(), " does not need a gradient");
    if (!node.hooks) node.hooks = Shared<GradientHooks>(new GradientHooksOf);
    return static_cast<GradientHooksOf&>(*node.hooks);
  }

  template <class Function>
  RemovableHandle add(Function function) {
    return hooks_.add(new HookOf<Function>(std::move(function)));
  }

  bool run(const Node& node, NodePtr& gradient) const override {
    // Under autocast, the gradient is stored as its value is.
    const DType stored = gradient->value.dtype;
    if (stored != dtype_of<T>) gradient = autocaster()->converted(gradient, dtype_of<T>);
    bool changed = false;
    for (const Shared<Hook>& hook : hooks_.current()) {
      changed = run_one(*hook, node, gradient) || changed;
    }
    if (stored != dtype_of<T>) gradient = autocaster()->converted(gradient, stored);
    return changed;
  }

 private:
  struct Hook : Counted {
    /// Null if the function returns nothing.
    virtual NodePtr operator()(const NodePtr& gradient) = 0;
    bool takes_variable = false;
  };

  template <class Function>
  struct HookOf final : Hook {
    /// A generic lambda gets a Tensor. To ask it whether it takes a Variable would compile its body
    /// for one.
    static constexpr bool names_variable() {
      if constexpr (std::is_pointer_v<Function> || requires { &Function::operator(); }) {
        return std::invocable<Function&, Variable<T>&>;
      } else {
        return false;
      }
    }

    explicit HookOf(Function given) : function(std::move(given)) {
      this->takes_variable = names_variable();
    }

    NodePtr operator()(const NodePtr& gradient) override {
      if constexpr (names_variable()) {
        return call(Access::wrap<Variable<T>>(NodePtr(gradient)));
      } else {
        return call(typed<T>(gradient->value));
      }
    }

    template <class Gradient>
    NodePtr call(Gradient gradient) {
      using Result = decltype(function(gradient));
      static_assert(std::is_void_v<Result> || std::convertible_to<Result, Variable<T>>,
                    "a hook returns nothing, or a gradient of the Variable's element type");
      if constexpr (std::is_void_v<Result>) {
        function(gradient);
        return nullptr;
      } else {
        return Access::inside(Variable<T>(function(gradient))).node();
      }
    }

    Function function;
  };

  static bool run_one(Hook& hook, const Node& node, NodePtr& gradient) {
    // One gradient may stand for several nodes', and the hook may write to it.
    if (!gradient->requires_grad()) {
      if (reusable(gradient) == nullptr) gradient = make_leaf(clone(gradient->value));
      // Backward rules lay out their results as suits them.
      if (!gradient->value.is_contiguous()) gradient->value.storage->set_own_order();
    }
    const RawTensor given = gradient->value;
    const Stamp before = Stamp::of(given);
    NodePtr result = hook(gradient);
    if (result && result->value.dtype != dtype_of<T>) {
      result = autocaster()->converted(result, dtype_of<T>);
    }
    const bool written = Stamp::of(given) != before;
    const bool replaced = result && !is_same_view(result->value, given);
    check(!gradient->requires_grad() || (!written && (!replaced || hook.takes_variable)),
          "register_hook: with create_graph, the change that a hook made to the gradient of ",
          node.label(),
          " could not be differentiated; let it take a Variable, and return a new one");
    if (!result) return written;
    const RawTensor& value = result->value;
    check(value.shape == given.shape && value.device() == given.device(),
          "register_hook: a hook returned ", value.shape, " on ", value.device(),
          ", but the gradient of ", node.label(), " is ", given.shape, " on ", given.device());
    if (grad_mode() && hook.takes_variable) {
      gradient = result;
    } else if (replaced) {
      gradient = make_leaf(value);
    }
    return written || replaced;
  }

  static bool is_same_view(const RawTensor& a, const RawTensor& b) {
    return a.storage == b.storage && a.offset == b.offset && a.strides == b.strides;
  }

  HookList<Hook> hooks_;
};

}  // namespace tinytensor::detail
