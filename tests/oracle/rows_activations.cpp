// The rows of the activations in activation_variants.hpp.
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Hardtanh = tt::HardtanhOptions;
  return {
      UNARY(selu), UNARY(relu6), UNARY(hardsigmoid), UNARY(hardswish), UNARY(mish), UNARY(softsign),
      UNARY(logsigmoid),
      ROW(elu, "input alpha", tt::elu(a[0], a.options(1, &tt::EluOptions::alpha))),
      ROW(celu, "input alpha", tt::celu(a[0], a.options(1, &tt::EluOptions::alpha))),
      ROW(hardtanh, "input min_val max_val", tt::hardtanh(a[0], a.options(1, &Hardtanh::min_val, &Hardtanh::max_val))),
      ROW(threshold, "input threshold value", tt::threshold(a[0], a.get(1, 0.0), a.get(2, 0.0))),
      ROW(hardshrink, "input lambd", tt::hardshrink(a[0], a.options(1, &tt::ShrinkOptions::lambd))),
      ROW(softshrink, "input lambd", tt::softshrink(a[0], a.options(1, &tt::ShrinkOptions::lambd))),
      ROW(glu, "input dim", tt::glu(a[0], a.whole(1, -1))),
      ROW(softmin, "input dim", tt::softmin(a[0], a.whole(1))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
