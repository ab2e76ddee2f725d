// Refuses a declaration that makes no sense for a call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/custom/kernels.hpp"

namespace tinytensor::detail {

/// Where all the ranges that apply to the input overlap.
inline InputRange range_of(const Declaration& declared, std::size_t input) {
  InputRange overlap{.input = input};
  for (const InputRange& range : declared.ranges) {
    if (range.input.value_or(input) != input) continue;
    overlap.low = std::max(overlap.low, range.low);
    overlap.high = std::min(overlap.high, range.high);
  }
  return overlap;
}

inline void validate(const Declaration& declared, const Approximation& entry) {
  const std::string& op = declared.name;
  bool known = false;
  for (const char* function :
       {"exp", "rsqrt", "sqrt", "reciprocal", "tanh", "sigmoid", "erf", "log", "sin", "cos"}) {
    known = known || entry.function == function;
  }
  check(known, op, ": .approximate names \"", entry.function,
        "\", which is not exp, rsqrt, sqrt, reciprocal, tanh, sigmoid, erf, log, sin or cos");
  check(entry.error > 0 && entry.error < 1, op, ": .approximate gives ", entry.function,
        " an error of ", entry.error, ", which must be above 0 and below 1");
  for (const Approximation& other : declared.approximate) {
    check(&other == &entry || other.function != entry.function, op, ": .approximate names ",
          entry.function, " twice");
  }
}

inline void validate(const Declaration& declared, std::span<const NodePtr> operands) {
  const std::string& op = declared.name;
  const auto check_input = [&](std::string_view field, std::optional<std::size_t> input) {
    if (!input) return;
    check(*input < operands.size(), op, ": ", field, " names input ", static_cast<Index>(*input),
          ", but the inputs go from 0 to ", operands.size() - 1);
    const DType dtype = operands[*input]->value.dtype;
    check(is_floating(dtype), op, ": ", field, " names input ", *input, ", which holds ", dtype,
          "; it is only for floating-point inputs");
  };
  for (const Quantisation& entry : declared.quantised) {
    check_input(".quantised", entry.input);
    check(entry.bits >= 2 && entry.bits <= 24, op, ": .quantised has ", entry.bits,
          " bits, and needs from 2 to 24");
    check(entry.block >= 0, op, ": .quantised has a block of ", entry.block,
          "; give its length, or 0 for a whole row");
    for (const Quantisation& other : declared.quantised) {
      check(&other == &entry || other.input != entry.input, op,
            ": .quantised has two entries for the same values");
    }
  }
  for (const Approximation& entry : declared.approximate) validate(declared, entry);
  for (const InputRange& range : declared.ranges) {
    check_input(".ranges", range.input);
    check(range.low < range.high, op, ": .ranges has .low = ", range.low,
          ", which is not below .high = ", range.high);
  }
  for (std::size_t i = 0; i < operands.size() && declared.ranges.size() > 1; ++i) {
    const InputRange overlap = range_of(declared, i);
    check(overlap.low < overlap.high, op, ": the .ranges of input ", i, " do not overlap");
  }
}

}  // namespace tinytensor::detail
