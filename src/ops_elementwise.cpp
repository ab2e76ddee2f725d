// The element-wise ops, for tinytensor::compiled.
#include "tinytensor/ops/arithmetic_options.ipp"
#include "tinytensor/ops/elementwise.ipp"
#include "tinytensor/ops/likelihood_loss.ipp"
#include "tinytensor/ops/math.ipp"

#include "tinytensor/backend/kernels.hpp"
#include "tinytensor/ops/rounding.hpp"
#include "tinytensor/ops/special.hpp"
#include "tinytensor/ops/trigonometry.hpp"

namespace tinytensor::detail {

// Each formula in the rows of core/op_type.hpp is compiled as an op.
template <class Formula>
struct OpOf {
  using Op = Unary<Formula>;
};
template <class Formula>
struct OpOf<kernel::ForwardOnly<Formula>> : OpOf<Formula> {};
template <class Formula>
struct OpOf<kernel::TwoInputs<Formula>> {
  using Op = Binary<Formula>;
};

using kernel::ForwardOnly;
using kernel::TwoInputs;

namespace {
// For the row of Clamp<T>. Like the terms of the losses it is no WholeOp, so it adds no code.
using T = float;
}  // namespace

#define TINYTENSOR_ROW(tag, First, ...)   \
  TINYTENSOR_COMPILE_OP(OpOf<First>::Op); \
  __VA_OPT__(TINYTENSOR_COMPILE_OP(OpOf<__VA_ARGS__>::Op);)
TINYTENSOR_NUMERIC_FORMULAS(TINYTENSOR_ROW)
TINYTENSOR_FLOATING_FORMULAS(TINYTENSOR_ROW)
TINYTENSOR_LOGICAL_FORMULAS(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW

#define TINYTENSOR_ROW(T, ...) template NodePtr add_gradients<T>(NodePtr, NodePtr);
TINYTENSOR_ALL_FLOATING_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW

}  // namespace tinytensor::detail
