// The rows of subscripts, and of the ops that index in the same way.
#include <optional>
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

/// Python's nested lists of integers.
tt::Tensor<Index> positions_in(py::handle from) {
  if (!is_list(from)) return tt::full<Index>({}, from.cast<Index>());
  std::vector<tt::Tensor<Index>> rows;
  for (const py::handle item : from) rows.push_back(positions_in(item));
  return rows.empty() ? tt::empty<Index>({0}) : tt::stack(rows);
}

tt::TensorIndex index_in(py::handle from) {
  if (from.is_none()) return tt::None;
  if (py::isinstance<py::ellipsis>(from)) return tt::Ellipsis;
  if (py::isinstance<py::slice>(from)) {
    const Arguments ends("start stop step",
                         py::make_tuple(from.attr("start"), from.attr("stop"), from.attr("step")),
                         {});
    const std::optional<Index> open;
    return tt::Slice(ends.get(0, open), ends.get(1, open), ends.get(2, open));
  }
  if (!py::isinstance<Value>(from)) return positions_in(from);
  const Arguments one("index", py::make_tuple(from), {});
  if (one.holds<bool>(0)) return one.mask(0);
  return one.indices(0);
}

/// Older samples write a tuple as a list.
std::vector<tt::TensorIndex> indices_in(py::handle from) {
  bool several = py::isinstance<py::tuple>(from);
  if (py::isinstance<py::list>(from)) {
    for (const py::handle item : from) several = several || !py::isinstance<py::int_>(item);
  }
  if (!several) return {index_in(from)};
  std::vector<tt::TensorIndex> indices;
  for (const py::handle item : from) indices.push_back(index_in(item));
  return indices;
}

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  return {
      ROW(__getitem__, "input index", a[0][indices_in(a.object(1))]),
      ROW(index_put, "input indices values accumulate",
          tt::index_put(a[0], indices_in(a.object(1)), a[2], a.flag(3))),
      ROW(nonzero, "input as_tuple", a.flag(1) ? Results(tt::where(a[0])) : tt::nonzero(a[0])),
      ROW(masked_select, "input mask", tt::masked_select(a[0], a.mask(1))),
      ROW(masked_scatter, "input mask source", tt::masked_scatter(a[0], a.mask(1), a[2])),
      ROW(take, "input index", tt::take(a[0], a.indices(1))),
      ROW(clone, "input", tt::clone(a[0])),
      ROW(contiguous, "input", tt::contiguous(a[0])),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
