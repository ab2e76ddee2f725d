// Moves a value between devices, inside the graph.
#pragma once

#include <string_view>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {
namespace detail {

struct Move {
  static constexpr OpType type = OpType::to;
  static constexpr OpTraits traits{.moves_data = true};
  // The script holds every value on the CPU.
  static constexpr std::string_view torch = R"({0}.to("cpu"))";
  Device device;

  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  static void backward(Backward<T>& op);
};

}  // namespace detail

/// `input` itself if it is on `device`, or else a copy there, whose gradient travels back.
template <Operand X>
X to(const X& input, Device device) {
  if (input.defined() && input.device() == device) return input;
  return detail::apply(detail::Move{device}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/device.ipp"
#endif
