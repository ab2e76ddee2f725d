// The types of a custom op's kernels, which follow from those of its results.
#pragma once

#include <functional>
#include <tuple>
#include <utility>

#include "tinytensor/custom/context.hpp"
#include "tinytensor/custom/input_gradients.hpp"
#include "tinytensor/custom/lifetime.hpp"

namespace tinytensor::detail {

/// A `std::function` that also tells the library when it is replaced or destroyed.
template <class Signature>
class KernelFunction : public std::function<Signature> {
  using Function = std::function<Signature>;

 public:
  using Function::Function;
  KernelFunction() = default;
  KernelFunction(Function function) : Function(std::move(function)) {}

 private:
  template <class T, class... More>
  friend class TypedOp;

  Lifetime lifetime_;
};

/// `Main` is the element type of the op's `Context`, and `Tensors` what its forward kernel returns.
template <class T, class... More>
struct ResultTypes {
  using Main = T;
  using Tensors = std::tuple<Tensor<T>, Tensor<More>...>;
};

template <class T>
struct ResultTypes<T> {
  using Main = T;
  using Tensors = Tensor<T>;
};

template <>
struct ResultTypes<void> {
  using Main = float;
  using Tensors = void;
};

template <class... Results>
using ContextFor = Context<typename ResultTypes<Results...>::Main>;

/// `Signature`, with one more parameter for each floating-point type among `Results`.
template <class Signature, class... Results>
struct WithGradients {
  using Type = Signature;
};

template <class... Parameters, class T, class... More>
struct WithGradients<InputGradients(Parameters...), T, More...>
    : WithGradients<InputGradients(Parameters...), More...> {};

template <class... Parameters, class T, class... More>
requires Floating<T>
struct WithGradients<InputGradients(Parameters...), T, More...>
    : WithGradients<InputGradients(Parameters..., const Tensor<T>&), More...> {
};

}  // namespace tinytensor::detail
