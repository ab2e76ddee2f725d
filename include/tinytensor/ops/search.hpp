// Finds where values belong in a sorted sequence.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/operands.hpp"

namespace tinytensor {

/// The options of `searchsorted`.
struct SearchsortedOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// Places a value after the elements that equal it, and not before them.
  bool right = false;
  /// "left" or "right": another way to say `right`.
  std::string side{};
  /// For a sequence that is not sorted, the positions that sort it, as `argsort` gives them.
  Tensor<std::int64_t> sorter{};
};

/// The options of `bucketize`.
struct BucketizeOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// Puts a value on a boundary into the bucket after it, and not the one before.
  bool right = false;
};

namespace detail {

struct Searchsorted {
  static constexpr OpType type = OpType::searchsorted;
  bool right;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<Index> forward(const Tensor<T>& sorted, const Tensor<T>& values) const;
};

/// Checks the options against a sequence of this shape.
Searchsorted search_for(const SearchsortedOptions& options, const Shape& sequence);

}  // namespace detail

/// For each value, the position at which to insert it so that the sequence stays sorted. A vector
/// serves every value; otherwise each row of the sequence serves that row of `values`.
template <NumericOperand X, OperandLike<X> Values>
auto searchsorted(const X& sorted_sequence, const Values& values,
                  const SearchsortedOptions& options = {}) {
  const detail::Searchsorted op = detail::search_for(options, sorted_sequence.shape());
  const X sorted =
      options.sorter.defined() ? gather(sorted_sequence, -1, options.sorter) : sorted_sequence;
  return detail::apply(op, sorted, values);
}

/// The same for one number, and a sequence that is a vector.
template <NumericOperand X, NumberFor<X> Number>
auto searchsorted(const X& sorted_sequence, Number value, const SearchsortedOptions& options = {}) {
  return searchsorted(sorted_sequence, full<ElementOf<X>>({}, value, sorted_sequence.device()),
                      options);
}

/// For each element, the number of its bucket among those that the rising `boundaries` separate.
template <NumericOperand X, OperandLike<X> Boundaries>
auto bucketize(const X& input, const Boundaries& boundaries, const BucketizeOptions& options = {}) {
  detail::check(boundaries.dim() == 1, "bucketize: boundaries ", boundaries.shape(),
                " must be a vector");
  return detail::apply(detail::Searchsorted{options.right}, boundaries, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/search.ipp"
#endif
