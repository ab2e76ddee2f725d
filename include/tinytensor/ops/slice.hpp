// Ops that view a part of one dimension.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {
namespace detail {

/// Python's `start:end:step` along one dimension.
struct Range {
  Index dim;
  std::optional<Index> start;
  std::optional<Index> end;
  Index step;

  /// The view of `x`. Errors name `op`.
  template <class T>
  Tensor<T> of(std::string_view op, const Tensor<T>& x) const;
  [[nodiscard]] PartOfTensor part_of(const Shape& shape) const;
};

struct Slice {
  static constexpr OpType type = OpType::slice;
  static constexpr OpTraits traits{.moves_data = true};
  Range range;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct Narrow {
  static constexpr OpType type = OpType::narrow;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim;
  Index start;
  Index length;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] Range range_in(const Shape& shape) const;
};

struct Select {
  static constexpr OpType type = OpType::select;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim;
  Index index;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] Range range_in(const Shape& shape) const;
};

struct SliceScatter {
  static constexpr OpType type = OpType::slice_scatter;
  static constexpr OpTraits traits{.moves_data = true};
  Range range;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& source) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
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

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/slice.ipp"
#endif
