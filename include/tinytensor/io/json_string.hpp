// Quotes any bytes as a valid JSON string.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// The length of the well-formed UTF-8 character that starts `bytes`, or 0 if none does.
std::size_t utf8_length(std::string_view bytes);

bool is_utf8(std::string_view bytes);

/// Bytes that are not UTF-8 become U+FFFD. The result is a Python string literal too.
std::string json_string(std::string_view bytes);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/json_string.ipp"
#endif
