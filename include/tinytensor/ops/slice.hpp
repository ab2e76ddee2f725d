// Ops that view a part of one dimension.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "tinytensor/backend/cpu/accumulate.hpp"
#include "tinytensor/ops/elementwise.hpp"

namespace tinytensor {
namespace detail {

/// Python's `start:end:step` along one dimension.
struct Range {
  Index dim;
  std::optional<Index> start;
  std::optional<Index> end;
  Index step;

  template <class T>
  Tensor<T> of(std::string_view op, const Tensor<T>& x) const {
    check(x.dim() > 0, op, ": the tensor has no dimensions");
    check(step > 0, op, ": step ", step, " must be positive");
    const int d = wrap_dim(op, dim, x.shape());
    const Index size = x.size(d);
    const Index first = place(start.value_or(0), size);
    const Index span = place(end.value_or(size), size) - first;
    const Index count = span <= 0 ? 0 : (span - 1) / step + 1;
    const Index stride = raw(x).strides[d];
    return view(x, replaced(x.shape(), d, count),
                replaced(x.strides(), d, count > 1 ? stride * step : stride), first * stride);
  }

  [[nodiscard]] PartOfTensor part_of(const Shape& shape) const {
    const int d = wrap_dim("slice", dim, shape);
    // A step beyond the size picks one position, and could overflow as a factor of a stride.
    return {d, place(start.value_or(0), shape[d]), std::clamp<Index>(shape[d], 1, step)};
  }

  static Index place(Index at, Index size) {
    return std::clamp<Index>(at < 0 ? at + size : at, 0, size);
  }

  static std::string bound(const std::optional<Index>& at, std::string_view open) {
    return at ? text(*at) : std::string(open);
  }
};

/// The gradient of a tensor of which only `range` was used.
template <class T>
Variable<T> spread(const Variable<T>& gradient, const Shape& shape, const Range& range) {
  const Tensor<T> nothing = expand(zeros<T>({}, gradient.device()), shape);
  return slice_scatter(nothing, gradient, range.dim, range.start, range.end, range.step);
}

/// `part += term`. They have one shape, and do not overlap.
template <class T>
void add_to(const Tensor<T>& part, const Tensor<T>& term) {
  const StridedLoop<2> loop(raw(part).shape, {part.strides(), term.strides()});
  if (part.device().is_cpu() && loop.steps()[0] == 1 && loop.steps()[1] == 1) {
    return kernel::add_rows(loop, part.numel(), part.mutable_data(), term.data());
  }
  copy_into(part, binary<Add>(part, term));
}

/// As `spread`, for an op's first input, and in that input's memory order: the gradients of parts
/// of a permuted tensor then add up and turn back without a further copy.
template <class T>
void give_spread(Backward<T>& op, const Variable<T>& gradient, const Range& range) {
  const Shape& shape = op.shape(0);
  if (grad_mode()) return op.give(0, spread(gradient, shape, range));
  op.confine(0, range.part_of(shape));
  // Many small parts, such as the steps of a sequence, then cost no more than the whole.
  if (const RawTensor* const total = op.total(0)) {
    return add_to(range.of("slice", typed<T>(*total)), gradient.value());
  }
  const Shape strides = dense_strides_like(shape, op.strides(0));
  const Tensor<T> whole = fill(empty_strided<T>(shape, strides, op.device(0)), 0);
  copy_into(range.of("slice", whole), gradient.value());
  op.give_fused(0, whole);
}

struct Slice {
  static constexpr OpType type = OpType::slice;
  Range range;

  [[nodiscard]] std::string torch() const {
    std::string index = text(Range::bound(range.start, ""), ':', Range::bound(range.end, ""));
    if (range.step != 1) index += text(':', range.step);
    for (Index d = 0; d < range.dim; ++d) index.insert(0, ":, ");
    for (Index d = -1; d > range.dim; --d) index += ", :";
    return text("{0}[", range.dim < 0 ? "..., " : "", index, ']');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return range.of("slice", x);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    give_spread(op, op.grad, range);
  }
};

struct Narrow {
  static constexpr OpType type = OpType::narrow;
  Index dim;
  Index start;
  Index length;

  [[nodiscard]] std::string torch() const {
    return text("{0}.narrow(", dim, ", ", start, ", ", length, ')');
  }

  [[nodiscard]] Range range_in(const Shape& shape) const {
    check(!shape.empty(), "narrow: the tensor has no dimensions");
    const Index size = shape[wrap_dim("narrow", dim, shape)];
    const Index first = start < 0 ? start + size : start;
    check(first >= 0 && length >= 0 && length <= size - first, "narrow: ", length,
          " elements from ", start, " do not fit dimension ", dim, " of shape ", shape);
    return {dim, first, first + length, 1};
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return range_in(x.shape()).of("narrow", x);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    give_spread(op, op.grad, range_in(op.shape(0)));
  }
};

struct Select {
  static constexpr OpType type = OpType::select;
  Index dim;
  Index index;

  [[nodiscard]] std::string torch() const { return text("{0}.select(", dim, ", ", index, ')'); }

  [[nodiscard]] Range range_in(const Shape& shape) const {
    check(!shape.empty(), "select: the tensor has no dimensions");
    const int d = wrap_dim("select", dim, shape);
    check(index >= -shape[d] && index < shape[d], "select: index ", index,
          " is out of range for dimension ", dim, " of shape ", shape);
    const Index first = index < 0 ? index + shape[d] : index;
    return {d, first, first + 1, 1};
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    const Range range = range_in(x.shape());
    const auto d = static_cast<int>(range.dim);
    return view(range.of("select", x), erased(x.shape(), d), erased(x.strides(), d));
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Range range = range_in(op.shape(0));
    give_spread(op, unsqueeze(op.grad, range.dim), range);
  }
};

struct SliceScatter {
  static constexpr OpType type = OpType::slice_scatter;
  Range range;

  [[nodiscard]] std::string torch() const {
    return text("torch.slice_scatter({0}, {1}, ", range.dim, ", ",
                Range::bound(range.start, "None"), ", ", Range::bound(range.end, "None"),
                keyword("step", range.step, 1), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& source) const {
    Tensor<T> out = empty_like(x);
    const Tensor<T> target = range.of("slice_scatter", out);
    check(target.shape() == source.shape(), "slice_scatter: the slice of ", raw(x).shape,
          " has shape ", raw(target).shape, ", but the source has ", raw(source).shape);
    copy_into(out, x);
    copy_into(target, source);
    return out;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    if (op.needs(0)) {
      const Variable<T> nothing = zeros<T>(op.shape(1), op.grad.device());
      op.give(0, detail::apply(*this, op.grad, nothing));
    }
    if (op.needs(1)) op.give(1, detail::apply(Slice{range}, op.grad));
  }
};

}  // namespace detail

/// A view of `start:end:step` along `dim`, by Python's rules; `{}` leaves an end open.
template <Operand X>
X slice(const X& input, Integer dim, std::optional<std::int64_t> start = {},
        std::optional<std::int64_t> end = {}, Integer step = 1) {
  return detail::apply(detail::Slice{{dim, start, end, step}}, input);
}

/// A view of `length` elements from `start` along `dim`.
template <Operand X>
X narrow(const X& input, Integer dim, Integer start, Integer length) {
  return detail::apply(detail::Narrow{dim, start, length}, input);
}

/// A view of position `index` along `dim`, without that dimension.
template <Operand X>
X select(const X& input, Integer dim, Integer index) {
  return detail::apply(detail::Select{dim, index}, input);
}

/// A copy of `input` with `source` in place of a slice.
template <Operand X, OperandLike<X> Source>
auto slice_scatter(const X& input, const Source& source, Integer dim = 0,
                   std::optional<std::int64_t> start = {}, std::optional<std::int64_t> end = {},
                   Integer step = 1) {
  return detail::apply(detail::SliceScatter{{dim, start, end, step}}, input, source);
}

}  // namespace tinytensor
