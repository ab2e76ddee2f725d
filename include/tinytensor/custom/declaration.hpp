// What the author of a CustomOp may declare: how its kernels round, and which inputs they are for.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/node.hpp"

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
};

/// Says that a kernel computes a function only roughly.
struct Approximation {
  /// One of exp, rsqrt, sqrt, reciprocal, tanh, sigmoid, erf, log, sin and cos.
  std::string function{};
  /// The largest error: relative for the first four, and absolute for the others.
  double error = 0;
};

/// The values that a kernel is meant for. Probes stay inside them.
struct InputRange {
  /// The input. If left out: every floating-point input.
  std::optional<std::size_t> input{};
  /// The smallest value.
  double low = -std::numeric_limits<double>::infinity();
  /// The largest value.
  double high = std::numeric_limits<double>::infinity();
};

namespace detail {

/// A view of the declaring fields of a `CustomOp`.
struct Declaration {
  Precision precision;
  Precision accumulator;
  std::span<const Quantisation> quantised;
  std::span<const Approximation> approximate;
  std::span<const InputRange> ranges;

  /// Where all the ranges that apply to the input overlap.
  [[nodiscard]] InputRange range_of(std::size_t input) const {
    InputRange overlap{.input = input};
    for (const InputRange& range : ranges) {
      if (range.input.value_or(input) != input) continue;
      overlap.low = std::max(overlap.low, range.low);
      overlap.high = std::min(overlap.high, range.high);
    }
    return overlap;
  }

  /// Throws if the declaration makes no sense for a call of `op` with these operands.
  void validate(std::string_view op, std::span<const NodePtr> operands) const {
    const auto check_input = [&](std::string_view field, std::optional<std::size_t> input) {
      if (!input) return;
      check(*input < operands.size(), op, ": ", field, " names input ", static_cast<Index>(*input),
            ", but the inputs go from 0 to ", operands.size() - 1);
      const DType dtype = operands[*input]->value.dtype;
      check(is_floating(dtype), op, ": ", field, " names input ", *input, ", which holds ", dtype,
            "; it is only for floating-point inputs");
    };
    for (const Quantisation& entry : quantised) {
      check_input(".quantised", entry.input);
      check(entry.bits >= 2 && entry.bits <= 24, op, ": .quantised has ", entry.bits,
            " bits, and needs from 2 to 24");
      check(entry.block >= 0, op, ": .quantised has a block of ", entry.block,
            "; give its length, or 0 for a whole row");
      const auto is_same = [&](const Quantisation& other) { return other.input == entry.input; };
      check(std::count_if(quantised.begin(), quantised.end(), is_same) == 1, op,
            ": .quantised has two entries for the same values");
    }
    for (const Approximation& entry : approximate) validate(op, entry);
    for (const InputRange& range : ranges) {
      check_input(".ranges", range.input);
      check(range.low < range.high, op, ": .ranges has .low = ", range.low,
            ", which is not below .high = ", range.high);
    }
    for (std::size_t i = 0; i < operands.size() && ranges.size() > 1; ++i) {
      const InputRange overlap = range_of(i);
      check(overlap.low < overlap.high, op, ": the .ranges of input ", i, " do not overlap");
    }
  }

 private:
  void validate(std::string_view op, const Approximation& entry) const {
    constexpr std::array<std::string_view, 10> known{
        "exp", "rsqrt", "sqrt", "reciprocal", "tanh", "sigmoid", "erf", "log", "sin", "cos"};
    check(std::count(known.begin(), known.end(), entry.function) == 1, op,
          ": .approximate names \"", entry.function,
          "\", which is not exp, rsqrt, sqrt, reciprocal, tanh, sigmoid, erf, log, sin or cos");
    check(entry.error > 0 && entry.error < 1, op, ": .approximate gives ", entry.function,
          " an error of ", entry.error, ", which must be above 0 and below 1");
    const auto is_same = [&](const Approximation& other) {
      return other.function == entry.function;
    };
    check(std::count_if(approximate.begin(), approximate.end(), is_same) == 1, op,
          ": .approximate names ", entry.function, " twice");
  }
};

}  // namespace detail
}  // namespace tinytensor
