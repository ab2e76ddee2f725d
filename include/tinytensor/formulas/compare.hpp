// The formulas of comparisons, and of the logic that combines them.
#pragma once

#include <string_view>

#include "tinytensor/formulas/formula.hpp"

namespace tinytensor::detail {

struct Equal : Comparison {
  static constexpr OpType type = OpType::eq;
  static constexpr std::string_view torch = "{0} == {1}";
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    return where(a == b, 1, 0);
  }
};

struct NotEqual : Comparison {
  static constexpr OpType type = OpType::ne;
  static constexpr std::string_view torch = "{0} != {1}";
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    return where(a != b, 1, 0);
  }
};

struct Less : Comparison {
  static constexpr OpType type = OpType::lt;
  static constexpr std::string_view torch = "{0} < {1}";
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return where(a < b, 1, 0); }
};

struct LessEqual : Comparison {
  static constexpr OpType type = OpType::le;
  static constexpr std::string_view torch = "{0} <= {1}";
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    return where(a <= b, 1, 0);
  }
};

struct Greater : Comparison {
  static constexpr OpType type = OpType::gt;
  static constexpr std::string_view torch = "{0} > {1}";
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return where(a > b, 1, 0); }
};

struct GreaterEqual : Comparison {
  static constexpr OpType type = OpType::ge;
  static constexpr std::string_view torch = "{0} >= {1}";
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    return where(a >= b, 1, 0);
  }
};

// Bools reach a formula as 0 and 1.

struct LogicalAnd : Comparison {
  static constexpr OpType type = OpType::logical_and;
  static constexpr std::string_view torch = "{0} & {1}";
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return a * b; }
};

struct LogicalOr : Comparison {
  static constexpr OpType type = OpType::logical_or;
  static constexpr std::string_view torch = "{0} | {1}";
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return a + b - a * b; }
};

struct LogicalNot : Comparison {
  static constexpr OpType type = OpType::logical_not;
  static constexpr std::string_view torch = "~{0}";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return 1 - x; }
};

}  // namespace tinytensor::detail
