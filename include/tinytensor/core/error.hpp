// The library's exception, and the helpers that compose its messages.
#pragma once

#include <concepts>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "tinytensor/core/macros.hpp"

namespace tinytensor {

/// Thrown on any bad input. The message names the operation and the rule that was broken.
class TINYTENSOR_EXPORT Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

// Numbers get the shortest digits that read back as the same number, whatever the locale.
void append_number(std::string& out, long long number);
void append_number(std::string& out, unsigned long long number);
void append_number(std::string& out, float number);
void append_number(std::string& out, double number);
void append_number(std::string& out, long double number);

/// Appends the `Part` that `address` points at.
template <class Part>
[[gnu::cold]] void append_part(std::string& out, const void* address) {
  if constexpr (std::is_array_v<Part>) {
    out += static_cast<const char*>(address);
  } else {
    const Part& part = *static_cast<const Part*>(address);
    if constexpr (std::same_as<Part, char> || std::convertible_to<Part, std::string_view>) {
      out += part;
    } else if constexpr (std::same_as<Part, bool>) {
      out += part ? "true" : "false";
    } else if constexpr (std::signed_integral<Part>) {
      append_number(out, static_cast<long long>(part));
    } else if constexpr (std::unsigned_integral<Part>) {
      append_number(out, static_cast<unsigned long long>(part));
    } else if constexpr (std::floating_point<Part>) {
      append_number(out, part);
    } else {
      out += to_string(part);
    }
  }
}

// The library has hundreds of messages. So that none of them adds code, each passes the addresses
// of its parts, and a constant table that says how to append each, to one function.
using Appender = void (*)(std::string& out, const void* part);

// String literals of every length share one instantiation.
template <class... Parts>
inline constexpr Appender appenders[] = {
    &append_part<std::conditional_t<std::is_array_v<Parts>, char[], Parts>>...};

std::string compose(const Appender* appender, std::initializer_list<const void*> parts);

[[noreturn, gnu::cold]] void throw_composed(const Appender* appender,
                                            std::initializer_list<const void*> parts);

/// Joins strings, numbers and whatever has a `to_string`.
template <class... Parts>
std::string text(const Parts&... parts) {
  return compose(appenders<Parts...>, {&parts...});
}

/// Throws `Error(text(parts...))`.
template <class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(const Parts&... parts) {
  throw_composed(appenders<Parts...>, {&parts...});
}

/// Throws `Error(text(parts...))` unless the condition holds. The parts are evaluated either way,
/// so code that runs for every op says `if (...) fail(...)`.
template <class... Parts>
[[gnu::always_inline]] inline void check(bool condition, const Parts&... parts) {
  if (!condition) throw_composed(appenders<Parts...>, {&parts...});
}

}  // namespace detail
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/core/error.ipp"
#endif
