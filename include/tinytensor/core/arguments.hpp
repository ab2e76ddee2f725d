// Parameter types that keep an argument from being taken for something that it does not say.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/core/dtype.hpp"
#include "tinytensor/core/error.hpp"

namespace tinytensor {

/// Any integer type but bool, or a class that converts to one.
template <class N>
concept WholeNumber = std::convertible_to<N, std::int64_t> && !std::floating_point<N> &&
                      !NarrowFloat<N> && !std::same_as<N, bool>;

/// The first field of options that a list of numbers could be mistaken for. Nothing converts to it,
/// so the others are given by name only, and `{8, 1}` is never a kernel size and a stride.
struct ByName {
  explicit ByName() = default;
};

/// Only `{}` converts to this, so a deleted overload can refuse exactly that.
enum class EmptyBraces : std::uint8_t {};

namespace detail {

/// A number as an element of a tensor. It throws if an integer tensor cannot hold it.
template <Element T, Scalar Number>
T as_element([[maybe_unused]] std::string_view op, Number number) {
  if constexpr (info_of(dtype_of<T>).kind == NumberKind::integer) {
    [[maybe_unused]] const std::string_view article = std::is_signed_v<T> ? ": an " : ": a ";
    if constexpr (NarrowFloat<Number>) {
      return as_element<T>(op, float{number});
    } else if constexpr (std::floating_point<Number>) {
      // The largest T may round up as a Number, so the bound is the power of two above it.
      constexpr T half = std::numeric_limits<T>::max() / 2 + 1;
      constexpr Number above = 2 * static_cast<Number>(half);
      check(number >= static_cast<Number>(std::numeric_limits<T>::min()) && number < above &&
                static_cast<Number>(static_cast<T>(number)) == number,
            op, article, dtype_of<T>, " tensor cannot hold ", static_cast<double>(number),
            "; round it, or cast the tensor to float");
    } else {
      // The plus makes an int of a bool or a char, which in_range refuses.
      check(std::in_range<T>(+number), op, article, dtype_of<T>, " tensor cannot hold ", +number);
    }
  }
  return static_cast<T>(number);
}

}  // namespace detail

/// A dimension, position or count as an op's argument. Unlike a plain integer, it cannot be written
/// as `{}`, a fraction or a bool, each of which would silently become some number.
class Integer {
 public:
  /// From any integer.
  template <WholeNumber N>
  constexpr Integer(N number) : value_(static_cast<std::int64_t>(number)) {}
  /// The number.
  constexpr operator std::int64_t() const { return value_; }
  /// The number as text.
  friend std::string to_string(Integer number) { return detail::text(number.value_); }

 private:
  std::int64_t value_;
};

/// `true` or `false` as an op's argument. It cannot be written as `{}` or a number, so the 1 of
/// `sum(x, 0, 1)` is not taken for `keepdim`.
class Flag {
 public:
  /// From a bool, and nothing else.
  constexpr Flag(std::same_as<bool> auto on) : on_(on) {}
  /// The bool.
  constexpr operator bool() const { return on_; }

 private:
  bool on_;
};

}  // namespace tinytensor
