// Defines what spelling.hpp declares.
#pragma once

#include "tinytensor/core/spelling.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string python_float(const std::string& digits) {
  if (digits.find("nan") != std::string::npos) return "math.nan";
  if (digits == "inf") return "math.inf";
  if (digits == "-inf") return "-math.inf";
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

TINYTENSOR_DEFINE_COLD std::string placeholder(std::size_t operand) {
  return text('{', operand, '}');
}

TINYTENSOR_DEFINE_COLD std::string substitute(std::string expression, std::size_t operand,
                                              std::string_view replacement) {
  const std::string wanted = placeholder(operand);
  for (std::size_t at = expression.find(wanted); at != std::string::npos;
       at = expression.find(wanted, at + replacement.size())) {
    expression.replace(at, wanted.size(), replacement);
  }
  return expression;
}

}  // namespace tinytensor::detail
