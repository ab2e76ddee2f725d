// Declares a call that must not compile, and puts advice into the first line of its error.
//
//   TINYTENSOR_REFUSE((class A), "write g(a)", void f(const A& a));
//
// The arguments are the template parameters, the advice and the declaration. Unlike a
// static_assert, the error points at the user's own line, and `requires { f(a); }` is false.
// Never refuse an implicit conversion so: it would make a user's overloads ambiguous.
#pragma once

#include <cstddef>

namespace tinytensor::detail {

/// Text as a template argument, which g++ prints when it names a deleted function.
template <std::size_t Length>
struct Words {
  constexpr Words(const char (&given)[Length]) {
    for (std::size_t i = 0; i < Length; ++i) letters[i] = given[i];
  }
  char letters[Length]{};
};

template <Words>
struct Advice;

}  // namespace tinytensor::detail

#define TINYTENSOR_WITH_COMMA(...) __VA_ARGS__ __VA_OPT__(, )

// NOLINTBEGIN(bugprone-macro-parentheses)
#if defined(__CUDACC__)
#define TINYTENSOR_REFUSE(parameters, advice, ...)         \
  template <TINYTENSOR_WITH_COMMA parameters class = void> \
  __VA_ARGS__ = delete
#elif defined(__clang__)
#define TINYTENSOR_REFUSE(parameters, advice, ...)         \
  template <TINYTENSOR_WITH_COMMA parameters class = void> \
  __attribute__((unavailable(advice))) __VA_ARGS__
#else
#define TINYTENSOR_REFUSE(parameters, advice, ...)                                             \
  template <TINYTENSOR_WITH_COMMA parameters class Why = ::tinytensor::detail::Advice<advice>> \
  __VA_ARGS__ = delete
#endif
// NOLINTEND(bugprone-macro-parentheses)
