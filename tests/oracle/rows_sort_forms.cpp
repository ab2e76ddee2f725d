// The rows of the ops that are composed from a sort, or that search.
#include <optional>
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

template <class T>
Results quantile(const Call<T>& a) {
  const auto dim = a.get(2, std::optional<Index>());
  const auto options = a.options(4, &tt::QuantileOptions::interpolation);
  if (a.is_tensor(1)) return tt::quantile(a[0], a[1], dim, a.flag(3), options);
  return tt::quantile(a[0], a.get(1, 0.0), dim, a.flag(3), options);
}

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Isin = tt::IsinOptions;
  return {
      ROW(quantile, "input q dim keepdim interpolation", quantile(a)),
      ROW(isin, "elements test_elements assume_unique invert",
          tt::isin(a[0], a[1], a.options(2, &Isin::assume_unique, &Isin::invert))),
      UNARY(argwhere),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>());

}  // namespace
}  // namespace oracle
