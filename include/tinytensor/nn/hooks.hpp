// What `register_forward_hook` and `register_forward_pre_hook` put on a module, and how a call of
// the module runs them.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/core/hook_list.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor {

namespace nn {

class ModuleBase;
template <Floating T>
class Module;

/// The tensors that a module is called with, as its hooks see them. Masks and states that are
/// passed in a struct are not among them.
template <Floating T>
class Inputs {
 public:
  /// How many there are.
  [[nodiscard]] std::size_t size() const { return inside_->size(); }

  /// An input that holds `T`. To replace it, call `set`: the result is const, so that
  /// `inputs[0] = x` cannot write over the caller's elements.
  const Variable<T> operator[](std::size_t index) const { return get<T>(index); }

  /// An input of another element type, such as an `Embedding`'s indices.
  template <Element U>
  [[nodiscard]] const Variable<U> get(std::size_t index) const {
    return detail::variable<U>(at(index, detail::dtype_of<U>));
  }

  /// Replaces an input with one of the same element type. It is for a pre-hook.
  template <Operand X>
  void set(std::size_t index, const X& input) {
    detail::check(input.defined(), "hook: the new input ", index, " is undefined");
    at(index, detail::dtype_of<ElementOf<X>>) = detail::AnyOperand(input).as_node();
  }

 private:
  friend detail::Access;
  Inputs(detail::Access /*key*/, detail::List<detail::NodePtr>* nodes) : inside_(nodes) {}

  [[nodiscard]] detail::NodePtr& at(std::size_t index, detail::DType wanted) const {
    detail::check(index < size(), "hook: there is no input ", index, ", only ", size());
    detail::NodePtr& node = (*inside_)[index];
    detail::check(node != nullptr, "hook: input ", index, " is undefined");
    const bool is_autocast = wanted == detail::DType::float32 && detail::autocaster() != nullptr &&
                             node->value.dtype == detail::DType::bfloat16;
    detail::check(is_autocast || node->value.dtype == wanted, "hook: input ", index, " holds ",
                  node->value.dtype, ", not ", wanted, "; inputs.get<U>(index) reads any type");
    return node;
  }

  detail::List<detail::NodePtr>* inside_;
};

}  // namespace nn

namespace detail {

/// A module's hooks. A program that registers none compiles only this interface.
class ForwardHooks : public Counted {
 public:
  virtual void before(const nn::ModuleBase& module, List<NodePtr>& inputs) const = 0;
  /// Returns the output, or what a hook put in its place.
  virtual NodePtr after(const nn::ModuleBase& module, List<NodePtr>& inputs,
                        const NodePtr& output) const = 0;
};

/// Null unless a hook was ever registered on the module.
Shared<ForwardHooks>& hooks_of(const nn::ModuleBase& module);

template <class T>
class ForwardHooksOf final : public ForwardHooks {
 public:
  template <class Function>
  RemovableHandle add_before(Function function) {
    return before_.add(new HookOf<Function, false>(std::move(function)));
  }

  template <class Function>
  RemovableHandle add_after(Function function) {
    return after_.add(new HookOf<Function, true>(std::move(function)));
  }

  void before(const nn::ModuleBase& module, List<NodePtr>& inputs) const override {
    auto view = Access::wrap<nn::Inputs<T>>(&inputs);
    for (const Shared<Hook>& hook : before_.current()) {
      const Variable<T> first = (*hook)(static_cast<const nn::Module<T>&>(module), view, {});
      if (first.defined()) view.set(0, first);
    }
  }

  NodePtr after(const nn::ModuleBase& module, List<NodePtr>& inputs,
                const NodePtr& output) const override {
    auto view = Access::wrap<nn::Inputs<T>>(&inputs);
    Variable<T> current = variable<T>(output);
    for (const Shared<Hook>& hook : after_.current()) {
      const Variable<T> other = (*hook)(static_cast<const nn::Module<T>&>(module), view, current);
      if (other.defined()) current = other;
    }
    return node_of(current);
  }

 private:
  struct Hook : Counted {
    /// Undefined if the function returns nothing.
    virtual Variable<T> operator()(const nn::Module<T>& module, nn::Inputs<T>& inputs,
                                   const Variable<T>& output) = 0;
  };

  template <class Function, bool IsAfter>
  struct HookOf final : Hook {
    explicit HookOf(Function given) : function(std::move(given)) {}

    Variable<T> operator()(const nn::Module<T>& module, nn::Inputs<T>& inputs,
                           [[maybe_unused]] const Variable<T>& output) override {
      if constexpr (IsAfter) {
        return call(module, std::as_const(inputs), output);
      } else {
        return call(module, inputs);
      }
    }

    template <class... Arguments>
    Variable<T> call(Arguments&... arguments) {
      static_assert(
          std::invocable<Function&, Arguments&...>,
          "a forward hook takes (const Module<T>&, const Inputs<T>&, const Variable<T>&), "
          "and a pre-hook (const Module<T>&, Inputs<T>&)");
      if constexpr (std::is_void_v<decltype(function(arguments...))>) {
        function(arguments...);
        return {};
      } else {
        return function(arguments...);
      }
    }

    Function function;
  };

  HookList<Hook> before_;
  HookList<Hook> after_;
};

/// What hooks see of a call's result: the Variable itself, an LSTM cell's `h`, or the `output`;
/// of a packed one, its `data`.
template <class Result>
auto& output_for_hooks(Result& result) {
  if constexpr (IsVariable<Result>) {
    return result;
  } else if constexpr (requires { result.h; }) {
    return result.h;
  } else if constexpr (requires { result.output.batch_sizes; }) {
    return result.output.data;
  } else {
    return result.output;
  }
}

template <class X>
void take_input(X& input, const NodePtr& node) {
  if constexpr (IsVariable<X>) {
    input = variable<ElementOf<X>>(node);
  } else if (node) {
    check(!node->requires_grad(), "hook: the module takes a Tensor, so the gradient of the new ",
          "input would be lost; detach it");
    input = elements_as<ElementOf<X>>(node->value);
  }
}

/// `forward(inputs...)`, between the pre-hooks and the hooks of a `module` that has some.
template <class T, class Forward, class... Xs>
TINYTENSOR_COLD auto call_between_hooks(const nn::ModuleBase& module, const Forward& forward,
                                        Xs... inputs) {
  const Shared<ForwardHooks> hooks = hooks_of(module);
  List<NodePtr> nodes;
  (nodes.push_back(AnyOperand(inputs).as_node()), ...);
  hooks->before(module, nodes);
  std::size_t next = 0;
  (take_input(inputs, nodes[next++]), ...);
  auto result = forward(std::as_const(inputs)...);
  Variable<T>& output = output_for_hooks(result);
  output = variable<T>(hooks->after(module, nodes, node_of(output)));
  return result;
}

}  // namespace detail
}  // namespace tinytensor
