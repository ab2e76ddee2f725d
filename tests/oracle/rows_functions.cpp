// The rows of rounding, trigonometry, the special functions and the predicates.
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

// clang-format off
#define WITH_NUMBER_SECOND(name) \
  ROW(name, "input other", a.is_tensor(1) ? tt::name(a[0], a[1]) : tt::name(a[0], a.get(1, 0.0)))

template <class T>
std::vector<Row<T>> rows() {
  using Close = tt::CloseOptions;
  using Replace = tt::NanToNumOptions;
  using Answer = tt::Variable<bool>;
  return {
      UNARY(floor), UNARY(ceil), UNARY(trunc), UNARY(frac), UNARY(sign), UNARY(sgn),
      ROW(round, "input decimals",
          a.has(1) ? tt::round(a[0], a.options(1, &tt::RoundOptions::decimals)) : tt::round(a[0])),
      WITH_NUMBER_SECOND(copysign), WITH_NUMBER_SECOND(fmod), WITH_NUMBER_SECOND(remainder),
      WITH_NUMBERS(floor_divide), BINARY(heaviside),

      UNARY(tan), UNARY(asin), UNARY(acos), UNARY(atan), UNARY(sinh), UNARY(cosh), UNARY(asinh), UNARY(acosh),
      UNARY(atanh), UNARY(sinc), UNARY(deg2rad), UNARY(rad2deg), BINARY(atan2), BINARY(hypot),

      UNARY(expm1), UNARY(exp2), UNARY(log2), UNARY(log10), UNARY(erfc), UNARY(erfinv), UNARY(lgamma),
      UNARY(digamma), BINARY(logaddexp), WITH_NUMBERS(xlogy),
      ROW(logit, "input eps", tt::logit(a[0], a.options(1, &tt::LogitOptions::eps))),

      UNARY(positive), UNARY(square), UNARY(reciprocal), WITH_NUMBERS(true_divide), BINARY(fmax), BINARY(fmin),
      WITH_NUMBER_SECOND(clamp_min), WITH_NUMBER_SECOND(clamp_max),
      ROW(rsub, "input other alpha", [&] {
            const auto options = a.options(2, &tt::AddOptions::alpha);
            return a.is_tensor(1) ? tt::rsub(a[0], a[1], options) : tt::rsub(a[0], a.get(1, 0.0), options);
          }()),
      ROW(addcmul, "input tensor1 tensor2 value", tt::addcmul(a[0], a[1], a[2], a.options(3, &tt::AddcOptions::value))),
      ROW(addcdiv, "input tensor1 tensor2 value", tt::addcdiv(a[0], a[1], a[2], a.options(3, &tt::AddcOptions::value))),
      ROW(lerp, "input end weight", a.is_tensor(2) ? tt::lerp(a[0], a[1], a[2]) : tt::lerp(a[0], a[1], a.get(2, 0.0))),

      UNARY(isnan), UNARY(isinf), UNARY(isposinf), UNARY(isneginf), UNARY(isfinite), UNARY(signbit),
      BINARY(logical_xor),
      ROW(isclose, "input other rtol atol equal_nan",
          tt::isclose(a[0], a[1], a.options(2, &Close::rtol, &Close::atol, &Close::equal_nan))),
      ROW(allclose, "input other rtol atol equal_nan",
          Answer(tt::tensor(tt::allclose(a[0], a[1], a.options(2, &Close::rtol, &Close::atol, &Close::equal_nan))))),
      ROW(equal, "input other", Answer(tt::tensor(tt::equal(a[0], a[1])))),
      ROW(nan_to_num, "input nan posinf neginf",
          tt::nan_to_num(a[0], a.options(1, &Replace::nan, &Replace::posinf, &Replace::neginf))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
