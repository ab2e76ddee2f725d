// Refuses a declaration that makes no sense for a call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/core/list.hpp"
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

inline void validate_updates(const Declaration& declared, const List<RawTensor>& operands) {
  const std::string& op = declared.name;
  check(!declared.adders.empty() || !declared.updates.empty(), op,
        ": it has no result, so it needs .updates");
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const RawTensor& target = operands[i];
    if (!declared.updates.contains(i) || target.numel() == 0) continue;
    for (int d = 0; d < target.shape.rank(); ++d) {
      check(target.shape[d] == 1 || target.strides[d] != 0, op, ": it updates input ", i,
            ", which is expanded, so that several of its elements are one in memory");
    }
    for (std::size_t other = 0; other < operands.size(); ++other) {
      check(other == i || operands[other].numel() == 0 || operands[other].data() != target.data(),
            op, ": it updates input ", i, ", and input ", other, " is the same memory");
    }
  }
}

inline void validate(const Declaration& declared, const List<RawTensor>& operands) {
  const std::string& op = declared.name;
  for (const RawTensor& operand : operands) {
    check(operand.device() == operands[0].device(), op, ": its inputs are on different devices");
  }
  const auto check_inputs = [&](std::string_view field, InputSet inputs) {
    check(inputs.fits(operands.size()), op, ": ", field,
          " names an input that is not there; the inputs go from 0 to ", operands.size() - 1);
  };
  check_inputs(".updates", declared.updates);
  check_inputs(".strided", declared.strided);
  check_inputs(".strided_rows", declared.strided_rows);
  validate_updates(declared, operands);
  const auto check_input = [&](std::string_view field, std::optional<std::size_t> input) {
    if (!input) return;
    check(*input < operands.size(), op, ": ", field, " names input ", static_cast<Index>(*input),
          ", but the inputs go from 0 to ", operands.size() - 1);
    const DType dtype = operands[*input].dtype;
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
