// The calls with wrong element types that are easy to write. None compiles, and the first line of
// each error says what to write instead.
#pragma once

#include <cstdint>

#include "tinytensor/core/refusal.hpp"
#include "tinytensor/ops/pointwise_loss.hpp"
#include "tinytensor/ops/promotion.hpp"
#include "tinytensor/ops/reduction.hpp"

namespace tinytensor {

/// An operand whose element type is not that of `Other`.
template <class X, class Other>
concept OperandUnlike = OperandNotOf<X, ElementOf<Other>>;

/// An operand that has no type in common with `Other`, to which both would be promoted.
template <class X, class Other>
concept UnmixableWith = OtherFloating<X, ElementOf<Other>> || BytesOfBothSigns<X, Other>;

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TINYTENSOR_REFUSE_UNMIXABLE(name)                                                     \
  TINYTENSOR_REFUSE((Operand L, UnmixableWith<L> R),                                          \
                    "these types do not mix: write cast<float>(x) or cast<double>(x)",        \
                    void name(const L&, const R&));

#define TINYTENSOR_REFUSE_TWO_TYPES(name, ...)                                                \
  TINYTENSOR_REFUSE((Operand L, OperandUnlike<L> R),                                          \
                    "both operands need one floating-point type: write cast<float>(x)",       \
                    void name(const L&, const R& __VA_OPT__(,) __VA_ARGS__));

#define TINYTENSOR_REFUSE_INTEGERS(name, ...)                                                 \
  TINYTENSOR_REFUSE((IntegralOperand L),                                                      \
                    #name " takes no integers or bools: write cast<float>(x)",                \
                    void name(const L&, __VA_ARGS__));

#define TINYTENSOR_REFUSE_MASK_DIFFERENCE(name)                                               \
  TINYTENSOR_REFUSE((class L, class R),                                                       \
                    "masks have no difference: write ~mask, or cast<float>(mask)",            \
                    void name(const L&, const R&)                                             \
                    requires HasIntegral<L, R> && (OperandOf<L, bool> || OperandOf<R, bool>));

#define TINYTENSOR_REFUSE_SUM_INTO_NUMBER(name)                                               \
  TINYTENSOR_REFUSE((Scalar L, Operand R), "a plain number cannot hold a tensor: write x.item()", \
                    void name(L&, const R&));
// NOLINTEND(bugprone-macro-parentheses)

/// Refused: float with double.
TINYTENSOR_REFUSE_UNMIXABLE(operator+)
TINYTENSOR_REFUSE_UNMIXABLE(operator-)
TINYTENSOR_REFUSE_UNMIXABLE(operator*)
TINYTENSOR_REFUSE_UNMIXABLE(operator/)
TINYTENSOR_REFUSE_UNMIXABLE(operator==)
TINYTENSOR_REFUSE_UNMIXABLE(operator!=)
TINYTENSOR_REFUSE_UNMIXABLE(operator<)
TINYTENSOR_REFUSE_UNMIXABLE(operator<=)
TINYTENSOR_REFUSE_UNMIXABLE(operator>)
TINYTENSOR_REFUSE_UNMIXABLE(operator>=)
TINYTENSOR_REFUSE_UNMIXABLE(operator+=)
TINYTENSOR_REFUSE_UNMIXABLE(operator-=)
TINYTENSOR_REFUSE_UNMIXABLE(operator*=)
TINYTENSOR_REFUSE_UNMIXABLE(operator/=)
TINYTENSOR_REFUSE_UNMIXABLE(add)
TINYTENSOR_REFUSE_UNMIXABLE(sub)
TINYTENSOR_REFUSE_UNMIXABLE(mul)
TINYTENSOR_REFUSE_UNMIXABLE(div)
TINYTENSOR_REFUSE_UNMIXABLE(pow)
TINYTENSOR_REFUSE_UNMIXABLE(maximum)
TINYTENSOR_REFUSE_UNMIXABLE(minimum)

/// Refused: two element types, in an op that does not promote.
TINYTENSOR_REFUSE_TWO_TYPES(matmul)
TINYTENSOR_REFUSE_TWO_TYPES(linear)
TINYTENSOR_REFUSE_TWO_TYPES(mse_loss, const LossOptions& = LossOptions())
TINYTENSOR_REFUSE_TWO_TYPES(l1_loss, const LossOptions& = LossOptions())
TINYTENSOR_REFUSE_TWO_TYPES(binary_cross_entropy_with_logits)

/// Refused: a copy that would round, or mix float and double.
TINYTENSOR_REFUSE((Operand L, OperandUnlike<L> R),
                  "the source needs the target's element type: write source.type_as(target)",
                  void copy_(const L&, const R&) requires(!WidensTo<R, ElementOf<L>>));
/// Refused: a matrix product of integers.
TINYTENSOR_REFUSE((IntegralOperand L, OperandLike<L> R),
                  "matmul takes no integers: write cast<float>(x), or use einsum",
                  void matmul(const L&, const R&));

/// Refused: integers or bools, where PyTorch refuses them too.
TINYTENSOR_REFUSE_INTEGERS(mean, const Dims& = Dims(), Flag = false)
TINYTENSOR_REFUSE_INTEGERS(var, const Dims& = Dims())
TINYTENSOR_REFUSE_INTEGERS(std, const Dims& = Dims())
TINYTENSOR_REFUSE_INTEGERS(softmax, Integer)
TINYTENSOR_REFUSE_INTEGERS(log_softmax, Integer)

/// Refused: `1 - mask`.
TINYTENSOR_REFUSE_MASK_DIFFERENCE(operator-)
TINYTENSOR_REFUSE_MASK_DIFFERENCE(sub)

/// Refused: `total += loss`, where `total` is a plain number.
TINYTENSOR_REFUSE_SUM_INTO_NUMBER(operator+=)
TINYTENSOR_REFUSE_SUM_INTO_NUMBER(operator-=)

/// Refused: a power of integers.
TINYTENSOR_REFUSE((class L, class R), "pow gives no integers: write cast<float>(x), or x * x",
                  void pow(const L&, const R&) requires HasIntegral<L, R> && (!PromotedToFloating<L, R>));

/// Refused: a condition that is no mask.
TINYTENSOR_REFUSE((NumericOperand Mask, class L, class R),
                  "the condition must hold bools: write mask != 0, or cast<bool>(mask)",
                  void where(const Mask&, const L&, const R&));
/// Refused: a mask that holds numbers.
TINYTENSOR_REFUSE((Operand L, NumericOperand Mask, class R),
                  "the mask must hold bools: write mask != 0, or cast<bool>(mask)",
                  void masked_fill(const L&, const Mask&, const R&));

/// Refused: indices of another type than int64.
TINYTENSOR_REFUSE((Operand L, OperandNotOf<std::int64_t> R),
                  "indices must be int64: write cast<std::int64_t>(index)",
                  void gather(const L&, Integer, const R&));
/// Refused: indices of another type than int64.
TINYTENSOR_REFUSE((Operand L, OperandNotOf<std::int64_t> R),
                  "indices must be int64: write cast<std::int64_t>(index)",
                  void index_select(const L&, Integer, const R&));
/// Refused: indices of another type than int64, as when the arguments are swapped.
TINYTENSOR_REFUSE((OperandNotOf<std::int64_t> L, Operand R),
                  "the indices come first, and must be int64: write embedding(cast<std::int64_t>(ids), weight)",
                  void embedding(const L&, const R&));
/// Refused: labels of another type than int64.
TINYTENSOR_REFUSE((Operand L, OperandNotOf<std::int64_t> R),
                  "labels must be int64: write cast<std::int64_t>(labels)",
                  void nll_loss(const L&, const R&));
// clang-format on

#undef TINYTENSOR_REFUSE_SUM_INTO_NUMBER
#undef TINYTENSOR_REFUSE_MASK_DIFFERENCE
#undef TINYTENSOR_REFUSE_INTEGERS
#undef TINYTENSOR_REFUSE_TWO_TYPES
#undef TINYTENSOR_REFUSE_UNMIXABLE

}  // namespace tinytensor
