// Defines what pad.hpp declares.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/indexing.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string Pad::torch() const {
  std::string list;
  for (const Index amount : amounts) list += text(list.empty() ? "" : ", ", amount);
  return text("F.pad({0}, [", list, ']', keyword("mode", options.mode, "constant"),
              keyword("value", options.value, 0), ')');
}

TINYTENSOR_DEFINE Margins Pad::margins(const Shape& shape, std::size_t i) const {
  return {shape.rank() - 1 - static_cast<int>(i), amounts[2 * i], amounts[2 * i + 1]};
}

TINYTENSOR_DEFINE void Pad::check_input(const Shape& shape) const {
  const std::string& mode = options.mode;
  check(is_constant() || mode == "reflect" || mode == "replicate" || mode == "circular",
        "pad: mode is \"", mode,
        R"(", but must be "constant", "reflect", "replicate" or "circular")");
  const std::size_t padded = padded_dims();
  check(amounts.size() % 2 == 0 && padded <= shape.size(), "pad: ", amounts.size(),
        " amounts are not a pair for each of the last dimensions of ", shape);
  for (const Index amount : amounts) {
    check(amount > -(Index{1} << 40U) && amount < Index{1} << 40U, "pad: ", amount,
          " is too large");
  }
  if (is_constant()) return;
  check(options.value == 0, "pad: mode \"", mode, "\" takes no value");
  check(padded >= 1 && padded <= 3 && (shape.size() == padded + 1 || shape.size() == padded + 2),
        "pad: mode \"", mode, "\" pads 1 to 3 dimensions of [batch, channels, ...] or ",
        "[channels, ...], not ", padded, " of ", shape);
}

TINYTENSOR_DEFINE Tensor<Index> Pad::sources(const Shape& shape, Margins m, Device device) const {
  const Index size = shape[m.dim];
  const bool reflect = options.mode == "reflect";
  const bool circular = options.mode == "circular";
  // Only circular padding crops first.
  const Index first = circular ? std::max<Index>(-m.before, 0) : 0;
  const Index count = circular ? size - first - std::max<Index>(-m.after, 0) : size;
  const Index widest = std::max(m.before, m.after);
  check(count > 0 && size + m.before + m.after > 0 && (!reflect || widest < count) &&
            (!circular || widest <= count),
        "pad: dimension ", m.dim, " of shape ", shape, " is too small for ", options.mode,
        " padding of ", m.before, " and ", m.after);
  std::vector<Index> positions;
  for (Index at = -m.before; at < size + m.after; ++at) {
    const Index nearest = std::clamp<Index>(at, 0, size - 1);
    positions.push_back(circular  ? first + (at - first + count) % count
                        : reflect ? 2 * nearest - at
                                  : nearest);
  }
  return Tensor<Index>({static_cast<Index>(positions.size())}, positions).to(device);
}

template <class T>
Tensor<T> Pad::with_constant(const Tensor<T>& x) const {
  Shape shape = x.shape();
  Tensor<T> kept = x;
  for (std::size_t i = 0; i < padded_dims(); ++i) {
    const Margins m = margins(shape, i);
    const Index start = std::max<Index>(-m.before, 0);
    const Index length = shape[m.dim] - start - std::max<Index>(-m.after, 0);
    check(length >= 0, "pad: cannot crop dimension ", m.dim, " of shape ", raw(x).shape, " by ",
          m.before, " and ", m.after);
    kept = narrow(kept, m.dim, start, length);
    shape[m.dim] += m.before + m.after;
  }
  check_shape("pad", shape);
  const Shape strides = strides_in_order(shape, stride_order(x.shape(), x.strides()));
  Tensor<T> out =
      fill(empty_strided<T>(shape, strides, x.device()), as_element<T>("pad", options.value));
  Index skip = 0;
  for (std::size_t i = 0; i < padded_dims(); ++i) {
    const Margins m = margins(shape, i);
    skip += std::max<Index>(m.before, 0) * strides[m.dim];
  }
  copy_into(view(out, kept.shape(), strides, skip), kept);
  return out;
}

template <Element T>
Tensor<T> Pad::forward(const Tensor<T>& x) const {
  check_input(x.shape());
  if (is_constant()) return with_constant(x);
  Tensor<T> out = x;
  for (std::size_t i = 0; i < padded_dims(); ++i) {
    const Margins m = margins(x.shape(), i);
    out = take_slices("pad", out, m.dim, sources(x.shape(), m, x.device()), true);
  }
  return out;
}

template <Floating T>
void Pad::backward(Backward<T>& op) const {
  if (is_constant()) {
    Pad undo{amounts, {}};
    for (Index& amount : undo.amounts) amount = -amount;
    return op.give(0, detail::apply(undo, op.grad));
  }
  const Shape& shape = op.shape(0);
  Variable<T> gradient = op.grad;
  for (std::size_t i = 0; i < padded_dims(); ++i) {
    const Margins m = margins(shape, i);
    gradient = add_slices(gradient, m.dim, sources(shape, m, op.device(0)), shape[m.dim]);
  }
  op.give(0, gradient);
}

TINYTENSOR_COMPILE_OP(Pad);

}  // namespace tinytensor::detail
