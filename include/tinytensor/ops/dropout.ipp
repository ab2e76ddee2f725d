// Defines what dropout.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/formulas/functions.hpp"
#include "tinytensor/ops/dropout.hpp"
#include "tinytensor/ops/support/map.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_drop_rate(std::string_view op, double p) {
  check(p >= 0 && p <= 1, op, ": the dropout probability ", p, " must be between 0 and 1");
}

TINYTENSOR_DEFINE Tensor<bool> draw_kept(const Shape& shape, double p, Device device,
                                         Generator& generator) {
  Tensor<bool> kept = empty<bool>(shape, device);
  launch(device,
         kernel::Bernoulli{kept.mutable_data(), kept.numel(), draw(generator, kept.numel()), p});
  note_draw(raw(kept));
  return kept;
}

TINYTENSOR_DEFINE_COLD std::string Dropout::torch() const {
  return "{0} * {1} * " + literal(gain());
}

template <Floating T>
Tensor<T> Dropout::forward(const Tensor<T>& x, const Tensor<bool>& kept) const {
  check(x.shape() == kept.shape(), "dropout: mask ", raw(kept).shape, " does not fit input ",
        raw(x).shape);
  return map("dropout", ScaleKept{gain()}, x, kept);
}

TINYTENSOR_DEFINE void Dropout::reads(Reads& op) { op.input(1); }

template <Floating T>
void Dropout::backward(Backward<T>& op) const {
  op.give(0, detail::apply(*this, op.grad, op.mask(1)));
}

TINYTENSOR_COMPILE_OP(Dropout);

}  // namespace tinytensor::detail
