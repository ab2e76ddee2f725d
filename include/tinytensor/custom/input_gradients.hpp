// InputGradients: what a custom op's backward kernel returns.
#pragma once

#include <tuple>
#include <vector>

#include "tinytensor/core/list.hpp"
#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor {

namespace detail {
template <class T, class... More>
class TypedOp;
}

/// One gradient for each floating-point input, of that input's type. An input that needs none may
/// get an undefined tensor. A kernel need not name this type: it returns a vector or a tuple.
class InputGradients {
 public:
  /// From the tensors themselves.
  template <Floating... Ts>
  InputGradients(const Tensor<Ts>&... gradients) : tensors_{detail::raw(gradients)...} {}

  /// From gradients of one type.
  template <Floating T>
  InputGradients(const std::vector<Tensor<T>>& gradients) {
    for (const Tensor<T>& gradient : gradients) tensors_.push_back(detail::raw(gradient));
  }

  /// From gradients of several types.
  template <Floating... Ts>
  InputGradients(const std::tuple<Tensor<Ts>...>& gradients)
      : tensors_(std::apply(
            [](const auto&... each) {
              return detail::List<detail::RawTensor>{detail::raw(each)...};
            },
            gradients)) {}

  /// For a kernel that calls another op's. It throws unless they all hold `T`.
  template <Floating T>
  operator std::vector<Tensor<T>>() const {
    std::vector<Tensor<T>> gradients;
    for (const detail::RawTensor& gradient : tensors_) {
      detail::check(!gradient.defined() || gradient.dtype == detail::dtype_of<T>,
                    "InputGradients: one holds ", gradient.dtype, ", not ", detail::dtype_of<T>);
      gradients.push_back(gradient.defined() ? detail::typed<T>(gradient) : Tensor<T>());
    }
    return gradients;
  }

 private:
  template <class T, class... More>
  friend class detail::TypedOp;

  detail::List<detail::RawTensor> tensors_;
};

}  // namespace tinytensor
