// generate_kernel_test: runs a custom op at many sizes and layouts, and writes the test of that.
#pragma once

#include <tuple>
#include <type_traits>

#include "tinytensor/custom/custom_op.hpp"
#include "tinytensor/custom/sweep.hpp"

namespace tinytensor {

// All of the sweep is templates with an unused parameter, so only its callers compile it.
namespace detail::sweeping {

template <class = void>
void generate(const UntypedOp& op, bool has_backward, Maker maker,
              const KernelTestOptions& options);

}  // namespace detail::sweeping

/// Runs `op` forward and backward on many cases, in guarded memory, and writes a script that has
/// PyTorch check them. `make_inputs` takes a `Sweep&`, and returns the op's input or a tuple of
/// them. The script reports a kernel that crashes; this throws if the cases cannot be made.
template <class T, class... More, class MakeInputs>
void generate_kernel_test(const CustomOp<T, More...>& op, MakeInputs make_inputs,
                          const KernelTestOptions& options = {}) {
  auto make = [&](Sweep& sweep) {
    const auto nodes = []<Operand... Xs>(const Xs&... inputs) {
      return detail::List<detail::NodePtr>{detail::node_of(Variable<ElementOf<Xs>>(inputs))...};
    };
    const auto inputs = make_inputs(sweep);
    if constexpr (Operand<std::remove_const_t<decltype(inputs)>>) {
      return nodes(inputs);
    } else {
      return std::apply(nodes, inputs);
    }
  };
  const auto call = [](void* object, Sweep& sweep) {
    return (*static_cast<decltype(make)*>(object))(sweep);
  };
  detail::sweeping::generate(detail::TypedOp<T, More...>(op), op.backward != nullptr, {&make, call},
                             options);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/custom/generate_kernel_test.ipp"
#endif
