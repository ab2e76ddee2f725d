// Defines what diagonal.hpp declares.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/ops/diagonal.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE RawTensor Diagonal::of(std::string_view op, const RawTensor& x) const {
  const int down = wrap_dim(op, dim1, x.shape);
  const int across = wrap_dim(op, dim2, x.shape);
  check(down != across, op, ": ", dim1, " and ", dim2, " are the same dimension of shape ",
        x.shape);
  const Index row = -std::clamp<Index>(offset, -x.shape[down], 0);
  const Index column = std::clamp<Index>(offset, 0, x.shape[across]);
  const Index length = std::min(x.shape[down] - row, x.shape[across] - column);
  const auto with_last = [&](const Shape& all, Index last) {
    return joined(erased(erased(all, std::max(down, across)), std::min(down, across)), {last});
  };
  return x.view(with_last(x.shape, length),
                with_last(x.strides, x.strides[down] + x.strides[across]),
                length == 0 ? 0 : row * x.strides[down] + column * x.strides[across]);
}

TINYTENSOR_DEFINE Shape Diagonal::embedded(const Shape& diagonal) const {
  check(!diagonal.empty(), "diag_embed: the tensor has no dimensions");
  constexpr Index farthest = Index{1} << 31U;
  check(offset > -farthest && offset < farthest, "diag_embed: offset ", offset, " is too large");
  const Index side = diagonal[-1] + std::abs(offset);
  const Shape in_last_two = joined(replaced(diagonal, diagonal.rank() - 1, side), {side});
  const int down = wrap_dim("diag_embed", dim1, in_last_two);
  const int across = wrap_dim("diag_embed", dim2, in_last_two);
  check(down != across, "diag_embed: ", dim1, " and ", dim2, " are the same dimension");
  const Shape batch = part(diagonal, 0, diagonal.rank() - 1);
  return inserted(inserted(batch, std::min(down, across), side), std::max(down, across), side);
}

TINYTENSOR_DEFINE_COLD std::string Diagonal::torch() const {
  return text("torch.diagonal({0}, ", offset, ", ", dim1, ", ", dim2, ')');
}

template <Element T>
Tensor<T> Diagonal::forward(const Tensor<T>& x) const {
  return typed<T>(of("diagonal", raw(x)));
}

template <Floating T>
void Diagonal::backward(Backward<T>& op) const {
  const Tensor<T> nothing = expand(zeros<T>({}, op.device(0)), op.shape(0));
  op.give(0, detail::apply(DiagonalScatter{*this}, nothing, op.grad));
}

TINYTENSOR_DEFINE_COLD std::string DiagonalScatter::torch() const {
  return text("torch.diagonal_scatter({0}, {1}, ", place.offset, ", ", place.dim1, ", ", place.dim2,
              ')');
}

template <Element T>
Tensor<T> DiagonalScatter::forward(const Tensor<T>& x, const Tensor<T>& source) const {
  Tensor<T> out = empty_like(x);
  const Tensor<T> target = typed<T>(place.of("diagonal_scatter", raw(out)));
  check(target.shape() == source.shape(), "diagonal_scatter: the diagonal of ", raw(x).shape,
        " has shape ", raw(target).shape, ", but the source has ", raw(source).shape);
  copy_into(out, x);
  copy_into(target, source);
  return out;
}

template <Floating T>
void DiagonalScatter::backward(Backward<T>& op) const {
  if (op.needs(0)) op.give(0, detail::apply(*this, op.grad, zeros<T>(op.shape(1), op.device(1))));
  if (op.needs(1)) op.give(1, detail::apply(place, op.grad));
}

TINYTENSOR_COMPILE_OP(Diagonal);
TINYTENSOR_COMPILE_OP(DiagonalScatter);

}  // namespace tinytensor::detail
