// Writes what a custom op declares into its node of a record (docs/record-format.md).
#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <string_view>

#include "tinytensor/custom/kernels.hpp"
#include "tinytensor/record/json_list.hpp"
#include "tinytensor/record/recording.hpp"

namespace tinytensor::detail::record {

/// Empty for an op that works in its tensors' own type.
constexpr std::string_view precision_name(Precision precision) {
  switch (precision) {
    case Precision::tf32:
      return "tf32";
    case Precision::bfloat16:
      return "bfloat16";
    case Precision::half:
      return "half";
    case Precision::full:
      break;
  }
  return "";
}

TINYTENSOR_COLD inline void add_declaration(JsonList& json, const Declaration& declared,
                                            const Recording& recording, const RecordedNode& entry) {
  const auto about = [&](std::optional<std::size_t> input) {
    JsonList item;
    if (input) item.add_string("input", recording.operand(entry, *input).identifier);
    return item;
  };
  JsonList quantised;
  for (const Quantisation& rounding : declared.quantised) {
    JsonList item = about(rounding.input);
    item.add("bits", text(rounding.bits));
    item.add("block", text(rounding.block));
    quantised.add(item.object());
  }
  JsonList approximate;
  for (const auto& [function, error] : declared.approximate) approximate.add(function, text(error));
  JsonList ranges;
  for (const InputRange& range : declared.ranges) {
    JsonList item = about(range.input);
    if (std::isfinite(range.low)) item.add("low", text(range.low));
    if (std::isfinite(range.high)) item.add("high", text(range.high));
    if (std::isfinite(range.low) || std::isfinite(range.high)) ranges.add(item.object());
  }
  json.add_string("precision", precision_name(declared.precision));
  json.add_string("accumulator", precision_name(declared.accumulator));
  json.add("quantised", quantised.array());
  json.add("approximate", approximate.object());
  json.add("ranges", ranges.array());
}

}  // namespace tinytensor::detail::record
