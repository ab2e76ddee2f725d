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
  Family(const std::vector<Row<float>>& floats, const std::vector<Row<double>>& doubles) {
    all_rows<float>().insert(all_rows<float>().end(), floats.begin(), floats.end());
    all_rows<double>().insert(all_rows<double>().end(), doubles.begin(), doubles.end());
  }
};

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
