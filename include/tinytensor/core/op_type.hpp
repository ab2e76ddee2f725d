// The tag that says which op made a graph node.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// The row of an element-wise op also names its formulas (see formulas/formula.hpp), from which
// backend/kernels.hpp lists its kernels. A bare formula has one input and a gradient kernel; the
// others are marked TwoInputs or ForwardOnly. `T` is the element type.
// clang-format off
#define TINYTENSOR_NUMERIC_FORMULAS(X)                                                            \
  X(neg, ForwardOnly<Neg>) X(abs, Abs) X(clamp, Clamp<T>) X(relu, Relu)                           \
  X(sign, ForwardOnly<Sign>)                                                                      \
  X(add, TwoInputs<Add>) X(sub, TwoInputs<Sub>) X(mul, TwoInputs<Mul>)                            \
  X(maximum, TwoInputs<Maximum>) X(minimum, TwoInputs<Minimum>)                                   \
  X(eq, TwoInputs<Equal>) X(ne, TwoInputs<NotEqual>) X(lt, TwoInputs<Less>)                       \
  X(le, TwoInputs<LessEqual>) X(gt, TwoInputs<Greater>) X(ge, TwoInputs<GreaterEqual>)

#define TINYTENSOR_FLOATING_FORMULAS(X)                                                           \
  X(exp, Exp) X(log, Log) X(log1p, Log1p) X(sqrt, Sqrt) X(rsqrt, Rsqrt) X(sin, Sin) X(cos, Cos)   \
  X(erf, Erf) X(tanh, Tanh) X(sigmoid, Sigmoid) X(leaky_relu, LeakyRelu) X(gelu, Gelu, TanhGelu)  \
  X(silu, Silu) X(softplus, Softplus) X(div, TwoInputs<Div>) X(pow, TwoInputs<Pow>, PowNumber)    \
  X(elu, Elu) X(hardtanh, Hardtanh) X(hardsigmoid, Hardsigmoid) X(hardswish, Hardswish)           \
  X(mish, Mish)                                                                                   \
  X(floor, ForwardOnly<Floor>) X(ceil, ForwardOnly<Ceil>) X(round, ForwardOnly<Round>)            \
  X(trunc, ForwardOnly<Trunc>) X(tan, ForwardOnly<Tan>) X(asin, ForwardOnly<Asin>)                \
  X(acos, ForwardOnly<Acos>) X(atan, ForwardOnly<Atan>) X(sinc, ForwardOnly<Sinc>)                \
  X(sinh, ForwardOnly<Sinh>) X(cosh, ForwardOnly<Cosh>) X(asinh, ForwardOnly<Asinh>)              \
  X(acosh, ForwardOnly<Acosh>) X(atanh, ForwardOnly<Atanh>) X(expm1, ForwardOnly<Expm1>)          \
  X(log2, ForwardOnly<Log2>) X(log10, ForwardOnly<Log10>) X(logit, ForwardOnly<Logit>)            \
  X(erfc, ForwardOnly<Erfc>) X(erfinv, ForwardOnly<Erfinv>) X(lgamma, ForwardOnly<Lgamma>)        \
  X(polygamma, ForwardOnly<Polygamma>) X(fmod, TwoInputs<Fmod>)                                   \
  X(remainder, TwoInputs<Remainder>) X(copysign, TwoInputs<Copysign>)                             \
  X(atan2, TwoInputs<Atan2>) X(hypot, TwoInputs<Hypot>) X(xlogy, TwoInputs<Xlogy>)                \
  X(logaddexp, TwoInputs<Logaddexp>)                                                              \
  X(mse_loss, ForwardOnly<SquaredError>) X(l1_loss, ForwardOnly<AbsoluteError>)                   \
  X(huber_loss, ForwardOnly<HuberError>)

#define TINYTENSOR_LOGICAL_FORMULAS(X)                                                            \
  X(logical_and, TwoInputs<LogicalAnd>) X(logical_or, TwoInputs<LogicalOr>)                       \
  X(logical_not, ForwardOnly<LogicalNot>)

#define TINYTENSOR_OP_TYPES(X)                                                                    \
  X(leaf) X(custom) X(fused_gradient)                                                             \
  TINYTENSOR_NUMERIC_FORMULAS(X) TINYTENSOR_FLOATING_FORMULAS(X) TINYTENSOR_LOGICAL_FORMULAS(X)   \
  X(prelu) X(where) X(masked_fill) X(cast) X(to)                                                  \
  X(binary_cross_entropy)                                                                         \
  X(sum) X(mean) X(var) X(std) X(max) X(min) X(amax) X(amin) X(argmax) X(argmin)                  \
  X(logsumexp) X(cumsum) X(cumprod) X(topk)                                                       \
  X(reshape) X(flatten) X(transpose) X(permute) X(squeeze) X(unsqueeze) X(expand) X(repeat)       \
  X(narrow) X(select) X(slice) X(slice_scatter) X(cat) X(stack) X(flip) X(tril) X(triu) X(pad)    \
  X(gather) X(index_select) X(scatter_add) X(embedding)                                           \
  X(diagonal) X(diagonal_scatter) X(unfold) X(scatter) X(scatter_reduce) X(nansum)                \
  X(argsort) X(median) X(cummax) X(cummin) X(searchsorted)                                        \
  X(matmul) X(linear) X(softmax) X(log_softmax) X(scaled_dot_product_attention) X(dropout)        \
  X(conv1d) X(conv2d) X(conv2d_input) X(conv2d_weight) X(conv_transpose2d)                        \
  X(max_pool2d) X(max_pool2d_indices) X(avg_pool2d) X(adaptive_avg_pool2d) X(avg_pool2d_input)    \
  X(interpolate) X(interpolate_input) X(im2col) X(fold) X(ctc_loss)                               \
  X(batch_norm) X(layer_norm) X(group_norm) X(rms_norm)                                           \
  X(vector_norm) X(solve) X(solve_triangular) X(inv) X(det) X(slogdet) X(cholesky)                \
  X(qr) X(eigh) X(eigvalsh) X(svd) X(svdvals) X(pinv) X(fft)                                      \
  X(recurrence)                                                                                   \
  X(clone) X(nonzero)                                                                             \
  X(cross_entropy) X(nll_loss) X(binary_cross_entropy_with_logits)
// clang-format on

namespace tinytensor {

/// Every op that can stand in a graph, named as its function. `leaf` is a value that no op made,
/// `custom` a CustomOp, and `fused_gradient` a kernel's gradient that has no derivative in turn.
/// The numbers are not stable: store the name. A 257th tag does not compile; widen the type then.
enum class OpType : std::uint8_t {
#define TINYTENSOR_TAG(name, ...) name,
  TINYTENSOR_OP_TYPES(TINYTENSOR_TAG)
#undef TINYTENSOR_TAG
};

namespace detail {
#define TINYTENSOR_NAME(name, ...) #name,
inline constexpr std::string_view op_names[] = {TINYTENSOR_OP_TYPES(TINYTENSOR_NAME)};
#undef TINYTENSOR_NAME
}  // namespace detail

/// The op's name, as PyTorch spells it.
constexpr std::string_view to_string(OpType type) {
  return detail::op_names[static_cast<std::size_t>(type)];
}

}  // namespace tinytensor
