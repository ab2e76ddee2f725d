// One row for each op: its name in PyTorch's op_db, its signature there, and the call here.
// Each rows_*.cpp holds a family of them.
#pragma once

#include <vector>

#include "arguments.hpp"

namespace oracle {

template <class T>
struct Row {
  const char* name;
  const char* signature;
  Results (*run)(const Call<T>&);
};

template <class T>
std::vector<Row<T>>& all_rows() {
  static std::vector<Row<T>> rows;
  return rows;
}

/// Adds a file's rows when the module is loaded.
struct Family {
  template <class... T>
  explicit Family(const std::vector<Row<T>>&... rows) {
    (all_rows<T>().insert(all_rows<T>().end(), rows.begin(), rows.end()), ...);
  }
};

// Each type adds to the time that a file takes to compile, and the two 16-bit types share all their
// code but the conversions. So unless asked, half has only the rows of narrow_rows.cpp.
#ifdef TINYTENSOR_ORACLE_ALL_HALF
#define NARROW_ROWS rows<tt::bfloat16>(), rows<tt::half>()
#else
#define NARROW_ROWS rows<tt::bfloat16>()
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROW(name, signature, ...)                                              \
  Row<T> {                                                                     \
#name, signature, [](const Call <T>& a) -> Results { return __VA_ARGS__; } \
  }
#define UNARY(name) ROW(name, "input", tt::name(a[0]))
#define BINARY(name) ROW(name, "input other", tt::name(a[0], a[1]))
#define WITH_NUMBERS(name) \
  ROW(name, "input other", on_either(a, [](auto x, auto y) { return tt::name(x, y); }))
#define REDUCTION(name) ROW(name, "input dim keepdim", tt::name(a[0], a.dims(1), a.flag(2)))
// NOLINTEND(bugprone-macro-parentheses)

/// Calls `op` on the first argument and another, either of which may be a number.
template <class T, class Op>
Results on_either(const Call<T>& a, Op op, std::size_t other = 1) {
  if (!a.is_tensor(0)) return op(a.get(0, 0.0), a[other]);
  return a.is_tensor(other) ? op(a[0], a[other]) : op(a[0], a.get(other, 0.0));
}

}  // namespace oracle
