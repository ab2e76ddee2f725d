// The rows of the factories. `T` is the type that `dtype=` asks for, if any.
#include <cstddef>
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

template <class T>
Results constant(const tt::Tensor<T>& tensor) {
  return tt::Variable<T>(tensor);
}

/// A number, or the `item()` of a tensor of rank 0.
template <class T>
double number(const Call<T>& a, std::size_t i) {
  if (!a.is_tensor(i)) return a.get(i, 0.0);
  if (a.template holds<Index>(i)) return static_cast<double>(a.whole(i));
  return a[i].item();
}

template <class T, class N>
Results range(const Call<T>& a) {
  const N start = a.has(1) ? a.get(0, N{}) : 0;
  const N end = a.get(a.has(1) ? 1 : 0, N{});
  if (a.has(3)) return constant(tt::arange<T>(start, end, a.get(2, N{1})));
  return constant(tt::arange(start, end, a.get(2, N{1})));
}

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  return {
      ROW(zeros, "size dtype device", constant(tt::zeros<T>(a.dims(0)))),
      ROW(ones, "size dtype device", constant(tt::ones<T>(a.dims(0)))),
      ROW(full, "size fill_value dtype device", constant(tt::full<T>(a.dims(0), a.get(1, 0.0)))),
      ROW(zeros_like, "input dtype device", constant(tt::zeros_like(a[0]))),
      ROW(ones_like, "input dtype device", constant(tt::ones_like(a[0]))),
      ROW(full_like, "input fill_value dtype device", constant(tt::full_like(a[0], a.get(1, 0.0)))),
      ROW(new_zeros, "input size dtype device", constant(a[0].new_zeros(a.dims(1)))),
      ROW(new_ones, "input size dtype device", constant(a[0].new_ones(a.dims(1)))),
      ROW(new_full, "input size fill_value dtype device", constant(a[0].new_full(a.dims(1), a.get(2, 0.0)))),
      ROW(eye, "n m dtype device requires_grad",
          constant(a.has(1) ? tt::eye<T>(a.whole(0), a.whole(1)) : tt::eye<T>(a.whole(0)))),
      ROW(arange, "start end step dtype device", [&] {
            const auto real = [&](std::size_t i) { return py::isinstance<py::float_>(a.object(i)); };
            return real(0) || real(1) || real(2) ? range<T, double>(a) : range<T, Index>(a);
          }()),
      ROW(linspace, "start end steps dtype device", constant(tt::linspace<T>(number(a, 0), number(a, 1), a.whole(2)))),
      ROW(logspace, "start end steps base dtype device",
          constant(tt::logspace<T>(number(a, 0), number(a, 1), a.whole(2), a.get(3, 10.0)))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
