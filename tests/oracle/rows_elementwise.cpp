// The rows of the element-wise ops.
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  return {
      UNARY(neg), UNARY(exp), UNARY(log), UNARY(log1p), UNARY(sqrt), UNARY(rsqrt), UNARY(abs),
      UNARY(sin), UNARY(cos), UNARY(erf), UNARY(tanh), UNARY(sigmoid), UNARY(relu), UNARY(silu),
      WITH_NUMBERS(mul), WITH_NUMBERS(pow), BINARY(maximum), BINARY(minimum),
      WITH_NUMBERS(eq), WITH_NUMBERS(ne), WITH_NUMBERS(lt), WITH_NUMBERS(le), WITH_NUMBERS(gt), WITH_NUMBERS(ge),
      ROW(add, "input other alpha", on_either(a, [&](auto x, auto y) {
            return a.has(2) ? tt::add(x, y, a.options(2, &tt::AddOptions::alpha)) : x + y; })),
      ROW(sub, "input other alpha", on_either(a, [&](auto x, auto y) {
            return a.has(2) ? tt::sub(x, y, a.options(2, &tt::AddOptions::alpha)) : x - y; })),
      ROW(div, "input other rounding_mode", on_either(a, [&](auto x, auto y) {
            return a.has(2) ? tt::div(x, y, a.options(2, &tt::DivOptions::rounding_mode)) : x / y; })),
      ROW(logical_and, "input other", tt::cast<bool>(a[0]) & tt::cast<bool>(a[1])),
      ROW(logical_or, "input other", tt::cast<bool>(a[0]) | tt::cast<bool>(a[1])),
      ROW(logical_not, "input", ~tt::cast<bool>(a[0])),
      ROW(clamp, "input min max",
          a.is_tensor(1) || a.is_tensor(2) ? tt::clamp(a[0], a[1], a[2])
              : tt::clamp(a[0], a.get(1, std::optional<double>()), a.get(2, std::optional<double>()))),
      ROW(where, "input condition other",
          on_either(a, [&](auto x, auto y) { return tt::where(a.mask(1), x, y); }, 2)),
      ROW(masked_fill, "input mask value",
          a.is_tensor(2) ? tt::masked_fill(a[0], a.mask(1), a[2])
                         : tt::masked_fill(a[0], a.mask(1), a.get(2, 0.0))),
      ROW(leaky_relu, "input negative_slope",
          tt::leaky_relu(a[0], a.options(1, &tt::LeakyReluOptions::negative_slope))),
      ROW(prelu, "input weight", tt::prelu(a[0], a[1])),
      ROW(gelu, "input approximate", tt::gelu(a[0], a.options(1, &tt::GeluOptions::approximate))),
      ROW(softplus, "input beta threshold",
          tt::softplus(a[0], a.options(1, &tt::SoftplusOptions::beta, &tt::SoftplusOptions::threshold))),
      ROW(dropout, "input p training",
          tt::dropout(a[0], a.options(1, &tt::DropoutOptions::p, &tt::DropoutOptions::training))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
