// Ops that count or encode distinct values. Their results' sizes depend on the elements, so on a
// GPU they wait for it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/extremes.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/index_select.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/order.hpp"
#include "tinytensor/ops/rearrange.hpp"
#include "tinytensor/ops/reduction_forms.hpp"
#include "tinytensor/ops/scatter.hpp"
#include "tinytensor/ops/sort.hpp"
#include "tinytensor/ops/values_and_indices.hpp"

namespace tinytensor {

/// The options of `bincount`.
struct BincountOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The result has at least this many bins.
  std::int64_t minlength = 0;
};

/// The options of `unique` and `unique_consecutive`.
struct UniqueOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// Changes nothing: `unique` always sorts, and `unique_consecutive` never does.
  bool sorted = true;
  /// Asks for `inverse_indices`.
  bool return_inverse = false;
  /// Asks for `counts`.
  bool return_counts = false;
  /// Compares whole slices along this dimension, and not single elements.
  std::optional<std::int64_t> dim = {};
};

/// What `unique` and `unique_consecutive` return if they are given options.
template <Operand X>
struct UniqueResult {
  /// The distinct elements or slices. The gradient of each goes to its first occurrence.
  X values;
  /// For each element or slice of the input, its position in `values`. Undefined unless asked for.
  decltype(ValuesAndIndices<X>::indices) inverse_indices;
  /// How often each of `values` occurs. Undefined unless asked for.
  decltype(ValuesAndIndices<X>::indices) counts;
};

namespace detail {

/// One more than the largest label, or 0 if there is none. It throws if one is negative.
template <class Labels>
Index classes_in(std::string_view op, const Labels& labels) {
  check(labels.defined(), op, ": input 0 is undefined");
  if (labels.numel() == 0) return 0;
  const Index lowest = item_to_check(min(value_of(labels)));
  const Index highest = item_to_check(max(value_of(labels)));
  check(lowest >= 0, op, ": the input holds ", lowest, ", but must not be negative");
  check(highest < INT64_MAX, op, ": the input holds ", highest, ", which is too large");
  return highest + 1;
}

template <class Labels, class Weights>
auto add_to_bins(const Labels& labels, const Weights& weights, Index minlength) {
  const Index used = detail::classes_in("bincount", labels);
  check(labels.dim() == 1, "bincount: input ", labels.shape(), " must be a vector");
  check(weights.shape() == labels.shape(), "bincount: weights ", weights.shape(),
        " must have the shape of the input, ", labels.shape());
  check(minlength >= 0, "bincount: minlength ", minlength, " must not be negative");
  note_read(raw(value_of(labels)));  // they decide the size
  const Shape bins{used > minlength ? used : minlength};
  return scatter_add(zeros<ElementOf<Weights>>(bins, labels.device()), 0, labels, weights);
}

}  // namespace detail

/// For each label, a vector of int64 along a new last dimension, with 1 at that label and zeros
/// elsewhere. By default its length is one more than the largest label.
template <OperandOf<std::int64_t> Labels>
Labels one_hot(const Labels& labels, Integer num_classes = -1) {
  const std::int64_t used = detail::classes_in("one_hot", labels);
  detail::check(num_classes > 0 || (num_classes == -1 && used > 0), "one_hot: num_classes is ",
                num_classes, ", but must be positive, or -1 if there are labels to infer it from");
  if (num_classes == -1) detail::note_read(detail::raw(detail::value_of(labels)));
  const std::int64_t classes = num_classes == -1 ? used : std::int64_t{num_classes};
  detail::check(used <= classes, "one_hot: label ", used - 1, " is out of range for ", classes,
                " classes");
  const Shape shape = detail::joined(labels.shape(), {classes});
  return scatter(expand(zeros<ElementOf<Labels>>({}, labels.device()), shape), -1,
                 unsqueeze(labels, -1), 1);
}

/// How often each number from 0 to the largest occurs in a vector.
template <OperandOf<std::int64_t> X>
X bincount(const X& input, const BincountOptions& options = {}) {
  const auto once = expand(ones<ElementOf<X>>({}, input.device()), input.shape());
  return detail::add_to_bins(input, once, options.minlength);
}

/// The sum of each number's weights. Weights that are not floating-point are added as doubles.
template <OperandOf<std::int64_t> X, Operand Weights>
auto bincount(const X& input, const Weights& weights, const BincountOptions& options = {}) {
  using Sum = std::conditional_t<FloatingOperand<Weights>, ElementOf<Weights>, double>;
  return detail::add_to_bins(input, cast<Sum>(weights), options.minlength);
}

namespace detail {

/// The positions that sort a matrix's rows as words are sorted: one stable sort for each column,
/// from the last to the first.
template <class T>
Tensor<Index> order_of_rows(const Tensor<T>& rows) {
  Tensor<Index> order = arange(rows.size(0)).to(rows.device());
  for (Index column = rows.size(1) - 1; column >= 0; --column) {
    order = index_select(order, 0, argsort(index_select(select(rows, 1, column), 0, order)));
  }
  return order;
}

/// Keeps the first of each run of equal slices, after sorting them if `sorts`.
template <class X>
UniqueResult<X> first_of_each_run(std::string_view op, const X& input, const UniqueOptions& options,
                                  bool sorts) {
  const X source = options.dim ? input : flatten(input);
  const Index dim = options.dim.value_or(0);
  const Index count = size_to_split(op, source, dim);
  check(count == 0 || source.numel() > 0, op, ": the slices of shape ", source.shape(),
        " along dimension ", dim, " are empty");
  const auto rows = flatten(unsqueeze(movedim(value_of(source), dim, 0), -1), 1);
  const auto order = sorts ? detail::order_of_rows(rows) : arange(count).to(rows.device());
  const auto ordered = index_select(rows, 0, order);
  const auto changes = any(ne(slice(ordered, 0, 1), slice(ordered, 0, 0, -1)), 1);
  const auto run = cat({zeros<Index>({count > 0 ? 1 : 0}, rows.device()), cumsum(changes, 0)});
  const auto counts = bincount(run);
  const auto firsts = index_select(order, 0, cumsum(counts, 0) - counts);

  UniqueResult<X> result;
  result.values = index_select(source, dim, firsts);
  if (options.return_inverse) {
    const Shape shape = options.dim ? Shape{count} : input.shape();
    result.inverse_indices = reshape(scatter(run, 0, order, run), shape);
  }
  if (options.return_counts) result.counts = counts;
  return result;
}

}  // namespace detail

/// The distinct elements, as a sorted vector. No NaN equals another.
template <Operand X>
X unique(const X& input) {
  return detail::first_of_each_run("unique", input, {}, true).values;
}

/// The same, or the distinct slices, with what else the options ask for.
template <Operand X>
UniqueResult<X> unique(const X& input, const UniqueOptions& options) {
  return detail::first_of_each_run("unique", input, options, true);
}

/// The flattened tensor without the elements that equal the one before them.
template <Operand X>
X unique_consecutive(const X& input) {
  return detail::first_of_each_run("unique_consecutive", input, {}, false).values;
}

/// The same, or for slices, with what else the options ask for.
template <Operand X>
UniqueResult<X> unique_consecutive(const X& input, const UniqueOptions& options) {
  return detail::first_of_each_run("unique_consecutive", input, options, false);
}

}  // namespace tinytensor
