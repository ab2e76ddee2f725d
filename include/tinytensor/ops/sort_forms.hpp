// Ops composed from a sort: quantiles, and membership in a set.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "tinytensor/ops/arithmetic_variants.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/predicates.hpp"
#include "tinytensor/ops/promotion.hpp"
#include "tinytensor/ops/rearrange.hpp"
#include "tinytensor/ops/rounding.hpp"
#include "tinytensor/ops/search.hpp"
#include "tinytensor/ops/sort.hpp"

namespace tinytensor {

/// The options of `quantile`.
struct QuantileOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// What lies between two elements: "linear", "lower", "higher", "nearest" or "midpoint".
  std::string interpolation = "linear";
};

/// The value below which the share `q` of the elements lies, along `dim` or among all. A vector `q`
/// adds a first dimension. A line that holds a NaN gives NaN.
template <FloatingOperand X, OperandLike<X> Shares>
auto quantile(const X& input, const Shares& q, std::optional<Integer> dim = {},
              Flag keepdim = false, const QuantileOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(quantile, input, q, dim, keepdim, options);
  const std::string& way = options.interpolation;
  const bool between = way == "linear" || way == "midpoint";
  detail::check(between || way == "lower" || way == "higher" || way == "nearest",
                "quantile: interpolation is \"", way,
                R"(", but must be "linear", "lower", "higher", "nearest" or "midpoint")");
  detail::check(input.numel() > 0, "quantile: shape ", input.shape(), " has no elements");
  detail::check(q.dim() <= 1 && detail::holds_everywhere((q >= 0) & (q <= 1)),
                "quantile: q must be a number or a vector, from 0 to 1");
  const detail::Reduction over{dim ? Dims{*dim} : Dims{}};
  const Shape reduced = over.result_shape("quantile", input.shape(), keepdim);

  const X lines = sort(dim && input.dim() > 0 ? movedim(input, *dim, -1) : flatten(input)).values;
  const std::int64_t last = lines.size(-1) - 1;
  // A NaN is sorted to the end of its line.
  const auto ranks = where(isnan(narrow(lines, -1, last, 1)), last, flatten(q) * last);
  // Past 2^24, a float rank may be rounded up beyond the line.
  const auto at = [&](const auto& rank) {
    return gather(lines, -1, clamp(cast<std::int64_t>(rank), {}, last));
  };
  auto values = at(way == "higher" ? ceil(ranks) : way == "nearest" ? round(ranks) : floor(ranks));
  if (way == "midpoint") values = lerp(values, at(ceil(ranks)), 0.5);
  if (way == "linear") values = lerp(values, at(ceil(ranks)), frac(ranks));
  return reshape(movedim(values, -1, 0), detail::joined(q.shape(), reduced));
}

/// The same for one share.
template <FloatingOperand X>
X quantile(const X& input, double q, std::optional<Integer> dim = {}, Flag keepdim = false,
           const QuantileOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(quantile, input, q, dim, keepdim, options);
  return quantile(input, full<ElementOf<X>>({}, q, input.device()), dim, keepdim, options);
}

/// The options of `isin`.
struct IsinOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// Changes nothing: repeated elements are always allowed for.
  bool assume_unique = false;
  /// Marks the elements that are not in the set.
  bool invert = false;
};

/// Whether each element equals any of `test_elements`.
template <NumericOperand X, OperandLike<X> Set>
auto isin(const X& elements, const Set& test_elements, const IsinOptions& options = {}) {
  const Set sorted = sort(flatten(test_elements)).values;
  const X wanted = flatten(elements);
  Set searched = sorted;
  if constexpr (FloatingOperand<X>) {
    // A NaN at the end would mislead the search.
    searched = masked_fill(sorted, isnan(sorted), std::numeric_limits<double>::infinity());
  }
  const auto place = searchsorted(searched, wanted);
  const auto found = sorted.numel() == 0
                         ? place < 0
                         : gather(sorted, 0, clamp(place, {}, sorted.numel() - 1)) == wanted;
  return reshape(options.invert ? ~found : found, elements.shape());
}

}  // namespace tinytensor
