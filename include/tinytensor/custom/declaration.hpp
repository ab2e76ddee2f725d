// What the author of a CustomOp may declare: how its kernels round, and which inputs they are for.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>

#include "tinytensor/core/error.hpp"

namespace tinytensor {

/// A format that a kernel computes in. The check allows for its rounding.
enum class Precision : std::uint8_t {
  /// The tensors' own element type.
  full,
  /// The operands of products have 10 bits of fraction; results are float.
  tf32,
  /// Operands and results have 7 bits of fraction.
  bfloat16,
  /// Operands and results are IEEE half precision.
  half,
};

/// Says that a kernel rounds values to signed integers, with one scale for each block of them.
struct Quantisation {
  /// The input, in blocks along its last dimension. If left out: the operands of every product, in
  /// blocks along the summed dimension.
  std::optional<std::size_t> input{};
  /// The width of an integer, from 2 to 24. A block's largest magnitude gets the largest integer.
  int bits = 8;
  /// How many values share a scale; 0 for a whole row.
  std::int64_t block = 0;

  /// Compares every field.
  bool operator==(const Quantisation&) const = default;
};

/// Says that a kernel computes a function only roughly.
struct Approximation {
  /// One of exp, rsqrt, sqrt, reciprocal, tanh, sigmoid, erf, log, sin and cos.
  std::string function{};
  /// The largest error: relative for the first four, and absolute for the others.
  double error = 0;

  /// Compares every field.
  bool operator==(const Approximation&) const = default;
};

/// The values that a kernel is meant for. Probes stay inside them.
struct InputRange {
  /// The input. If left out: every floating-point input.
  std::optional<std::size_t> input{};
  /// The smallest value.
  double low = -std::numeric_limits<double>::infinity();
  /// The largest value.
  double high = std::numeric_limits<double>::infinity();

  /// Compares every field.
  bool operator==(const InputRange&) const = default;
};

/// Some of an op's inputs: a list such as `{1, 2}`, or `true` for all of them.
class InputSet {
 public:
  /// None.
  InputSet() = default;
  /// All, or none.
  template <std::same_as<bool> Bool>
  InputSet(Bool all) : bits_(all ? everything : 0) {}
  /// Those at the given positions, which must be below 64.
  InputSet(std::initializer_list<std::size_t> inputs) {
    for (const std::size_t input : inputs) {
      detail::check(input < 64, "InputSet: it can name the inputs from 0 to 63, not ", input);
      bits_ |= std::uint64_t{1} << input;
    }
  }

  /// Whether it names no input.
  [[nodiscard]] bool empty() const { return bits_ == 0; }
  /// Whether it names this input.
  [[nodiscard]] bool contains(std::size_t input) const {
    return input < 64 ? ((bits_ >> input) & 1U) != 0 : bits_ == everything;
  }
  /// Whether it makes sense for a call with `count` inputs.
  [[nodiscard]] bool fits(std::size_t count) const {
    return bits_ == everything || count >= 64 || bits_ >> count == 0;
  }
  /// Whether both name the same inputs.
  bool operator==(const InputSet&) const = default;

 private:
  static constexpr std::uint64_t everything = ~std::uint64_t{0};

  std::uint64_t bits_ = 0;
};

}  // namespace tinytensor
