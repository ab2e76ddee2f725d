// The op cases for the less common element-wise functions, activations and losses.
//
// They all run in the kernel and the node that op_cases_basic.hpp tries on every kind of shape, so
// most have a single case here. The oracle tries their special values.
#pragma once

#include "op_cases.hpp"

namespace op_cases {

template <class T>
void add_activation_variants(Table<T>& table) {
  using V = tt::Variable<T>;
  // clang-format off
  table.each("elu", {{3, 7}}, [](const V& x) { return tt::elu(x, 0.7); });
  table.each("celu", {{3, 7}}, [](const V& x) { return tt::celu(x, 0.7); });
  table.each("selu", {{3, 7}}, [](const V& x) { return tt::selu(x); });
  table.each("hardtanh", {{3, 7}}, [](const V& x) { return tt::hardtanh(x, -1, 0.7); }, &Inputs<T>::tied);
  table.each("relu6", {{3, 7}}, [](const V& x) { return tt::relu6(x * 6); });
  table.each("hardsigmoid", {{3, 7}}, [](const V& x) { return tt::hardsigmoid(x * 3); });
  table.each("hardswish", {{3, 7}}, [](const V& x) { return tt::hardswish(x * 3); });
  table.each("mish", {{3, 7}}, [](const V& x) { return tt::mish(x * 10); });
  table.each("logsigmoid", {{3, 7}}, [](const V& x) { return tt::logsigmoid(x * 30); });
  table.each("softsign", {{3, 7}}, [](const V& x) { return tt::softsign(x); });
  table.each("threshold", {{3, 7}}, [](const V& x) { return tt::threshold(x, 0.1, -2); });
  table.each("shrink", {{3, 7}}, [](const V& x) { return tt::hardshrink(x) + tt::softshrink(x, 0.3); });
  table.each("glu_softmin", {{3, 8}}, [](const V& x) { return tt::softmin(tt::glu(x), 0); });
  // clang-format on
}

template <class T>
void add_pointwise(Table<T>& table) {
  add_activation_variants(table);
}

}  // namespace op_cases
