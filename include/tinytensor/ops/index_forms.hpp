// Ops composed from gather and the scatters, most of which update whole slices.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/arithmetic_options.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/masking.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/scatter.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/dimensions.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {
namespace detail {

/// Positions in a dimension of `size`, with those that count from the end made positive. Any that
/// are out of range stay as they are, for the error to show.
template <class Indices>
Indices counted_from_start(const Indices& index, Index size) {
  return where(lt(index, 0) & ge(index, -size), index + size, index);
}

/// A vector, shaped to broadcast along dimension `dim` of `shape`.
template <class X>
X lying_along(std::string_view op, const X& vector, Index dim, const Shape& shape) {
  const int d = wrap_dim(op, dim, shape);
  return reshape(vector,
                 shape.empty() ? shape : replaced(filled(shape.rank(), 1), d, vector.numel()));
}

/// The index with which a scatter puts slice `i` of a source at `index[i]` of an input.
template <class Indices>
Indices index_of_slices(std::string_view op, const Shape& input, Index dim, const Indices& index,
                        const Shape& source) {
  check(index.dim() <= 1, op, ": index ", index.shape(), " must be a vector");
  const int d = wrap_dim(op, dim, input);
  check(input.empty() ? source.empty() && index.numel() == 1
                      : source == replaced(input, d, index.numel()),
        op, ": source ", source, " must be ", index.numel(), " slices of input ", input,
        " along dimension ", dim);
  return expand(detail::lying_along(op, index, dim, input), source);
}

}  // namespace detail

/// A copy of `input` with `alpha` times slice `i` of `source` added to slice `index[i]`. Indices
/// may repeat, and are added in their order.
template <NumericOperand X, OperandOf<std::int64_t> Indices, OperandLike<X> Source>
auto index_add(const X& input, Integer dim, const Indices& index, const Source& source,
               const AddOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(index_add, input, dim, index, source, options);
  const Indices places =
      detail::index_of_slices("index_add", input.shape(), dim, index, source.shape());
  if (options.alpha == 1) return scatter_add(input, dim, places, source);
  return scatter_add(input, dim, places,
                     detail::times_alpha<ElementOf<X>>("index_add", source, options.alpha));
}

/// A copy of `input` with slice `i` of `source` in place of slice `index[i]`.
template <Operand X, OperandOf<std::int64_t> Indices, OperandLike<X> Source>
auto index_copy(const X& input, Integer dim, const Indices& index, const Source& source) {
  TINYTENSOR_AS_ONE_OP(index_copy, input, dim, index, source);
  return scatter(input, dim,
                 detail::index_of_slices("index_copy", input.shape(), dim, index, source.shape()),
                 source);
}

/// A copy of `input` with `value` in the slices that `index` lists, where a negative index counts
/// from the end. `value` is a number or has rank 0.
template <Operand X, OperandOf<std::int64_t> Indices, ValueInto<X> Value>
auto index_fill(const X& input, Integer dim, const Indices& index, const Value& value) {
  detail::check(index.dim() <= 1, "index_fill: index ", index.shape(), " must be a vector");
  const std::int64_t size = detail::length_along("index_fill", input.shape(), dim);
  const Indices places = detail::counted_from_start(index, size);
  const auto listed = scatter(zeros<bool>({size}, input.device()), 0, places, true);
  return masked_fill(input, detail::lying_along("index_fill", listed, dim, input.shape()), value);
}

/// A copy of `input` with `source` in place of position `index` along `dim`.
template <Operand X, OperandLike<X> Source>
auto select_scatter(const X& input, const Source& source, Integer dim, Integer index) {
  detail::check(input.dim() > 0, "select_scatter: the tensor has no dimensions");
  const int d = detail::wrap_dim("select_scatter", dim, input.shape());
  const std::int64_t size = input.size(d);
  detail::check(index >= -size && index < size, "select_scatter: index ", index,
                " is out of range for dimension ", dim, " of shape ", input.shape());
  detail::check(source.shape() == detail::erased(input.shape(), d), "select_scatter: source ",
                source.shape(), " is not shape ", input.shape(), " without dimension ", dim);
  const std::int64_t first = (index + size) % size;
  return slice_scatter(input, unsqueeze(source, d), d, first, first + 1);
}

/// `gather`, with broadcasting in the other dimensions, and negative indices that count from the
/// end. With no `dim`, both operands are flattened.
template <Operand X, OperandOf<std::int64_t> Indices>
auto take_along_dim(const X& input, const Indices& indices, std::optional<Integer> dim = {}) {
  if (!dim)
    return gather(flatten(input), 0, detail::counted_from_start(flatten(indices), input.numel()));
  detail::check(input.dim() > 0 && indices.dim() == input.dim(), "take_along_dim: input ",
                input.shape(), " and indices ", indices.shape(),
                " must have equally many dimensions, and at least one");
  const int d = detail::wrap_dim("take_along_dim", *dim, input.shape());
  const Shape others =
      detail::broadcast_shapes("take_along_dim", detail::replaced(input.shape(), d, 1),
                               detail::replaced(indices.shape(), d, 1));
  const Shape shape = detail::replaced(others, d, -1);
  return gather(expand(input, shape), d,
                expand(detail::counted_from_start(indices, input.size(d)), shape));
}

}  // namespace tinytensor
