// Defines what cast.hpp declares.
#pragma once

#include <concepts>
#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/support/layout.hpp"

namespace tinytensor::detail {

template <Element To>
std::string Cast<To>::torch() const {
  return text("{0}.to(torch.", target, ')');
}

template <Element To>
template <Element From>
Tensor<To> Cast<To>::forward(const Tensor<From>& x) {
  if constexpr (std::same_as<From, To>) {
    return x;
  } else {
    const Tensor<From> in = dense(x);
    Tensor<To> out =
        empty_strided<To>(x.shape(), dense_strides_like(x.shape(), x.strides()), x.device());
    launch(x.device(), kernel::Cast<To, From>{out.mutable_data(), in.data(), x.numel()});
    return out;
  }
}

template <Element To>
template <Element From>
void Cast<To>::backward([[maybe_unused]] Backward<To>& op) {
  if constexpr (Floating<From>) op.give(0, cast<From>(op.grad));
}

#ifdef TINYTENSOR_COMPILED
#define TINYTENSOR_ROW(T, ...) TINYTENSOR_COMPILE_OP(Cast<T>);
TINYTENSOR_COMPUTED_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
#endif

}  // namespace tinytensor::detail
