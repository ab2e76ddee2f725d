// What can stand between the brackets of `x[...]`.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/refusal.hpp"
#include "tinytensor/ops/subscript_origin.hpp"

namespace tinytensor {

/// These names are also in `tinytensor` itself. The namespace is for `using namespace`.
inline namespace indexing {

/// Python's `None`: a new dimension of size 1, or an open end of a `Slice`.
inline constexpr std::nullopt_t None = std::nullopt;

/// The type of `Ellipsis`.
struct EllipsisType {
  explicit EllipsisType() = default;
};

/// Python's `...`: all the dimensions that the other indices leave over.
inline constexpr EllipsisType Ellipsis{};

/// Python's `start:stop:step`.
struct Slice {
  /// `Slice()` is `:`, `Slice(1)` is `1:`, and `Slice(None, None, 2)` is `::2`.
  explicit Slice(std::optional<Integer> from = None, std::optional<Integer> to = None,
                 std::optional<Integer> every = None)
      : start(from), stop(to), step(every.value_or(1)) {}

  /// The first position. A negative one counts from the end.
  std::optional<std::int64_t> start;
  /// The position after the last.
  std::optional<std::int64_t> stop;
  /// It must be positive, as in PyTorch.
  std::int64_t step;
};

}  // namespace indexing

namespace detail {

struct IndexItem {
  enum class Kind : std::uint8_t { integer, slice, none, ellipsis, tensor };

  Kind kind;
  Index position = 0;
  indexing::Slice slice{None};
  /// Positions or a mask.
  NodePtr tensor{};
  /// Whether that was given as a Variable.
  bool in_graph = false;
};

}  // namespace detail

/// What is no index, because it can hold a fraction.
template <class X>
concept FractionalIndex = FloatingOperand<X> || std::floating_point<X>;

/// One of the comma-separated parts of a Python index.
class TensorIndex {
 public:
  /// One position, whose dimension is dropped. A negative one counts from the end.
  template <WholeNumber N>
  TensorIndex(N position) : inside_{Kind::integer, static_cast<std::int64_t>(position)} {}
  /// A range of positions.
  TensorIndex(const Slice& slice) : inside_{Kind::slice, 0, slice} {}
  /// `None`.
  TensorIndex(std::nullopt_t /*none*/) : inside_{Kind::none} {}
  /// `Ellipsis`.
  TensorIndex(EllipsisType /*ellipsis*/) : inside_{Kind::ellipsis} {}
  /// Positions as int64, or a mask.
  template <Operand X>
  requires(!FloatingOperand<X>) TensorIndex(const X& tensor) : inside_{Kind::tensor} {
    inside_.tensor = detail::AnyOperand(tensor).as_node();
    inside_.in_graph = detail::IsVariable<X>;
  }
  /// Refused: a floating-point index.
  TINYTENSOR_REFUSE((FractionalIndex X),
                    "an index must be an integer or a mask: write cast<std::int64_t>(index)",
                    TensorIndex(const X&));

 private:
  friend detail::Access;
  using Kind = detail::IndexItem::Kind;
  detail::IndexItem inside_;
};

/// A whole Python index: one `TensorIndex`, or several in braces. It is a parameter type; to build
/// an index step by step, use a `std::vector<TensorIndex>`.
class Subscript {
 public:
  /// From `x[i]`.
  template <std::convertible_to<TensorIndex> One>
  Subscript(const One& index) : Subscript({TensorIndex(index)}) {}
  /// From `x[{i, j}]`.
  Subscript(std::initializer_list<TensorIndex> indices) { take(indices); }
  /// From a vector.
  template <std::same_as<TensorIndex> Item>
  Subscript(const std::vector<Item>& indices) {
    take(indices);
  }
  /// Refused: a floating-point index.
  TINYTENSOR_REFUSE((FractionalIndex X),
                    "an index must be an integer or a mask: write cast<std::int64_t>(index)",
                    Subscript(const X&));

 private:
  friend detail::Access;

  template <class Indices>
  void take(const Indices& indices) {
    for (const auto& index : indices) inside_.items.push_back(detail::Access::inside(index));
  }

  struct {
    detail::List<detail::IndexItem> items;
    mutable detail::SubscriptOrigin origin;
  } inside_;
};

}  // namespace tinytensor
