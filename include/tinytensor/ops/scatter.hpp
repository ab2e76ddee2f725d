// Ops that write or combine elements at the positions that an index tensor gives.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/arithmetic_options.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/operands.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// The options of `scatter`.
struct ScatterOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// "add" or "multiply" combines with the input's elements. If empty, they are replaced.
  std::string reduce{};
};

/// The options of `scatter_reduce`.
struct ScatterReduceOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// If false, an element of the input that the index names takes no part in its own result.
  bool include_self = true;
};

namespace detail {

// In both ops, the source has the shape of the index.
struct Scatter {
  static constexpr OpType type = OpType::scatter;
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& index, const Tensor<T>& source) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// The reductions that `scatter_add` cannot do.
struct ScatterReduce {
  static constexpr OpType type = OpType::scatter_reduce;
  Index dim;
  /// "prod", "amax" or "amin".
  std::string reduce;
  bool include_self;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& index, const Tensor<T>& source) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  template <class T>
  void share_among_ties(Backward<T>& op) const;
  template <class T>
  void give_other_factors(Backward<T>& op) const;
  template <class T>
  void give_to_input(Backward<T>& op, const Variable<T>& gradient) const;
};

/// The corner of `source` that an index of shape `covered` reads. As in PyTorch, a scalar counts as
/// a vector of one element.
template <class Source>
Source corner_of(std::string_view op, const Source& source, const Shape& covered) {
  if (source.shape() == covered) return source;
  if (covered.numel() == 0 || (covered.numel() == 1 && covered.rank() + source.dim() == 1)) {
    return reshape(narrow(flatten(source), 0, 0, covered.numel()), covered);
  }
  bool fits = source.dim() == covered.rank();
  for (int d = 0; fits && d < covered.rank(); ++d) fits = covered[d] <= source.size(d);
  check(fits, op, ": index ", covered, " must fit inside source ", source.shape());
  Source corner = source;
  for (int d = 0; d < covered.rank(); ++d) {
    if (covered[d] < source.size(d)) corner = narrow(corner, d, 0, covered[d]);
  }
  return corner;
}

}  // namespace detail

/// A copy of `input` with `out[index[i][j]][j] = source[i][j]` for `dim` 0, and likewise for the
/// others. If a position is named twice, the last wins.
template <Operand X, OperandOf<std::int64_t> Indices, OperandLike<X> Source>
auto scatter(const X& input, Integer dim, const Indices& index, const Source& source) {
  return detail::apply(detail::Scatter{dim}, input, index,
                       detail::corner_of("scatter", source, index.shape()));
}

/// The same, with one number for every position.
template <Operand X, OperandOf<std::int64_t> Indices, WritableTo<X> Number>
auto scatter(const X& input, Integer dim, const Indices& index, Number value) {
  return scatter(input, dim, index,
                 expand(full<ElementOf<X>>({}, value, input.device()), index.shape()));
}

/// As `scatter`, but what meets at a position is combined by `reduce`: "sum", "prod", "mean",
/// "amax" or "amin". The mean of integers is rounded down.
template <NumericOperand X, OperandOf<std::int64_t> Indices, OperandLike<X> Source>
auto scatter_reduce(const X& input, Integer dim, const Indices& index, const Source& source,
                    const std::string& reduce, const ScatterReduceOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(scatter_reduce, input, dim, index, source, reduce, options);
  using T = ElementOf<X>;
  const Source terms = detail::corner_of("scatter_reduce", source, index.shape());
  if (reduce != "sum" && reduce != "mean") {
    return detail::apply(detail::ScatterReduce{dim, reduce, options.include_self}, input, index,
                         terms);
  }
  auto total = options.include_self ? scatter_add(input, dim, index, terms)
                                    : scatter_add(scatter(input, dim, index, 0), dim, index, terms);
  if (reduce == "sum") return total;
  const Tensor<T> own = full<T>(input.shape(), options.include_self ? 1 : 0, input.device());
  const Tensor<T> each = expand(ones<T>({}, input.device()), index.shape());
  const auto count = clamp(scatter_add(own, dim, index, each), 1);
  if constexpr (Floating<T>) {
    return total / count;
  } else {
    return div(total, count, {.rounding_mode = "floor"});
  }
}

/// `scatter` of a tensor or a number, which may add or multiply as `scatter_reduce` does.
template <NumericOperand X, OperandOf<std::int64_t> Indices, class Value>
requires Combinable<X, Value>
auto scatter(const X& input, Integer dim, const Indices& index, const Value& source,
             const ScatterOptions& options) {
  if constexpr (Scalar<Value>) {
    const auto number = full<ElementOf<X>>({}, source, input.device());
    return scatter(input, dim, index, expand(number, index.shape()), options);
  } else {
    const std::string& reduce = options.reduce;
    if (reduce.empty()) return scatter(input, dim, index, source);
    detail::check(reduce == "add" || reduce == "multiply", "scatter: reduce is \"", reduce,
                  R"(", but must be "add" or "multiply")");
    return scatter_reduce(input, dim, index, source, reduce == "add" ? "sum" : "prod");
  }
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/scatter.ipp"
#endif
