// Ops that copy a tensor's elements in another order, or several times each.
#pragma once

#include <cstdint>
#include <optional>

#include "tinytensor/ops/copy.hpp"
#include "tinytensor/ops/extremes.hpp"
#include "tinytensor/ops/index_select.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/order.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/search.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// `repeat`, where `counts` may leave out the first dimensions.
template <Operand X>
X tile(const X& input, const Shape& counts) {
  const int missing = input.dim() > counts.rank() ? input.dim() - counts.rank() : 0;
  return repeat(input, detail::joined(detail::filled(missing, 1), counts));
}

/// Each position `i` of a vector, `repeats[i]` times: `[2, 0, 1]` gives `[0, 0, 2]`.
template <OperandOf<std::int64_t> Repeats>
Repeats repeat_interleave(const Repeats& repeats) {
  detail::check(repeats.dim() == 1, "repeat_interleave: repeats ", repeats.shape(),
                " must be a vector");
  const detail::IndicesFor<Repeats> counts = detail::value_of(repeats);
  detail::check(counts.numel() == 0 || min(counts).item() >= 0,
                "repeat_interleave: repeats must not be negative");
  const Tensor<std::int64_t> places = arange(sum(counts).item()).to(counts.device());
  return searchsorted(cumsum(repeats, 0), places, {.right = true});
}

/// Each slice along `dim`, or each element of the flattened tensor, `repeats` times in a row.
template <Operand X>
X repeat_interleave(const X& input, Integer repeats, std::optional<Integer> dim = {}) {
  if (!dim) return repeat_interleave(flatten(input), repeats, 0);
  detail::check(input.dim() > 0, "repeat_interleave: the tensor has no dimensions");
  detail::check(repeats >= 0, "repeat_interleave: repeats must not be negative");
  const int d = detail::wrap_dim("repeat_interleave", *dim, input.shape());
  const Shape counts = detail::inserted(detail::filled(input.dim(), 1), d + 1, repeats);
  return flatten(repeat(unsqueeze(input, d + 1), counts), d, d + 1);
}

/// The same, with a count for each slice. `output_size`, if given, must be their sum.
template <Operand X, OperandOf<std::int64_t> Repeats>
auto repeat_interleave(const X& input, const Repeats& repeats, std::optional<Integer> dim = {},
                       std::optional<Integer> output_size = {}) {
  const X source = dim ? input : flatten(input);
  const Integer along = dim.value_or(0);
  const std::int64_t size = detail::size_to_split("repeat_interleave", source, along);
  detail::check(repeats.dim() <= 1 && (repeats.numel() == 1 || repeats.numel() == size),
                "repeat_interleave: repeats ", repeats.shape(), " must have 1 or ", size,
                " elements");
  const Repeats positions = repeat_interleave(expand(repeats, {size}));
  const Integer wanted = output_size.value_or(positions.numel());
  detail::check(wanted == positions.numel(), "repeat_interleave: output_size is ", wanted,
                ", but the repeats add up to ", positions.numel());
  return index_select(source, along, positions);
}

/// Moves the elements `shifts[i]` places along `dims[i]`, and those that fall off the end to the
/// start. With no `dims`, it rolls the flattened tensor.
template <Operand X>
X roll(const X& input, const Dims& shifts, const Dims& dims = {}) {
  if (dims.empty() && shifts.rank() == 1) {
    return reshape(roll(flatten(input), shifts, 0), input.shape());
  }
  detail::check(!shifts.empty() && shifts.rank() == dims.rank(), "roll: shifts ", shifts,
                " must have one number for each of dims ", dims);
  X result = input;
  for (int i = 0; i < dims.rank(); ++i) {
    const std::int64_t size = detail::size_to_split("roll", input, dims[i]);
    const std::int64_t cut = size == 0 ? 0 : (size - shifts[i] % size) % size;
    result = cat({slice(result, dims[i], cut), slice(result, dims[i], 0, cut)}, dims[i]);
  }
  return result;
}

/// A copy turned by `k` right angles, from the first of `dims` towards the second.
template <Operand X>
X rot90(const X& input, Integer k = 1, const Dims& dims = {0, 1}) {
  const Shape shape = input.shape();
  detail::check(dims.rank() == 2 && detail::wrap_dim("rot90", dims[0], shape) !=
                                        detail::wrap_dim("rot90", dims[1], shape),
                "rot90: dims ", dims, " must be two different dimensions of shape ", shape);
  const std::int64_t turns = (k % 4 + 4) % 4;
  if (turns == 0) return clone(input);
  if (turns == 2) return flip(input, dims);
  return transpose(flip(input, dims[turns == 1 ? 1 : 0]), dims[0], dims[1]);
}

/// `flip` along dimension 1.
template <Operand X>
X fliplr(const X& input) {
  detail::check(input.dim() >= 2, "fliplr: shape ", input.shape(), " has fewer than 2 dimensions");
  return flip(input, 1);
}

/// `flip` along dimension 0.
template <Operand X>
X flipud(const X& input) {
  detail::check(input.dim() >= 1, "flipud: the tensor has no dimensions");
  return flip(input, 0);
}

}  // namespace tinytensor
