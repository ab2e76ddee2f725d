// The rows that make sense for integers too, for the narrow types that the other files leave out.
#include "rows.hpp"

namespace oracle {
namespace {

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Maybe = std::optional<Index>;
  using Several = std::vector<tt::Variable<T>>;
  return {
      UNARY(neg), UNARY(abs), UNARY(relu), UNARY(sign), UNARY(square), UNARY(floor), UNARY(exp), UNARY(sqrt),
      UNARY(tanh), UNARY(sigmoid), UNARY(reciprocal), UNARY(isnan), UNARY(trace), UNARY(clone),
      BINARY(add), BINARY(sub), BINARY(mul), BINARY(div), BINARY(floor_divide), BINARY(remainder), BINARY(fmod),
      BINARY(maximum), BINARY(minimum), BINARY(eq), BINARY(ne), BINARY(lt), BINARY(ge), BINARY(dot), BINARY(outer),
      REDUCTION(sum), REDUCTION(amax), REDUCTION(amin), REDUCTION(any),
      ROW(prod, "input dim keepdim", a.has(1) ? tt::prod(a[0], a.whole(1), a.flag(2)) : tt::prod(a[0])),
      ROW(cumsum, "input dim", tt::cumsum(a[0], a.whole(1))),
      ROW(cumprod, "input dim", tt::cumprod(a[0], a.whole(1))),
      ROW(argmax, "input dim keepdim", tt::argmax(a[0], a.get(1, Maybe()), a.flag(2))),
      ROW(msort, "input", tt::msort(a[0])),
      ROW(clamp, "input min max", tt::clamp(a[0], a[1], a[2])),
      ROW(where, "input condition other", tt::where(a.mask(1), a[0], a[2])),
      ROW(masked_fill, "input mask value", tt::masked_fill(a[0], a.mask(1), a[2])),
      ROW(reshape, "input shape", tt::reshape(a[0], a.dims(1))),
      ROW(permute, "input dims", tt::permute(a[0], a.dims(1))),
      ROW(expand, "input size", tt::expand(a[0], a.dims(1))),
      ROW(repeat, "input repeats", tt::repeat(a[0], a.dims(1))),
      ROW(select, "input dim index", tt::select(a[0], a.whole(1), a.whole(2))),
      ROW(diagonal, "input offset dim1 dim2", tt::diagonal(a[0], a.whole(1), a.whole(2), a.whole(3, 1))),
      ROW(cat, "tensors dim", tt::cat(a.get(0, Several()), a.whole(1))),
      ROW(stack, "tensors dim", tt::stack(a.get(0, Several()), a.whole(1))),
      ROW(flip, "input dims", tt::flip(a[0], a.dims(1))),
      ROW(tril, "input diagonal", tt::tril(a[0], a.whole(1))),
      ROW(gather, "input dim index", tt::gather(a[0], a.whole(1), a.indices(2))),
      ROW(index_select, "input dim index", tt::index_select(a[0], a.whole(1), a.indices(2))),
      ROW(scatter_add, "input dim index src", tt::scatter_add(a[0], a.whole(1), a.indices(2), a[3])),
      ROW(masked_select, "input mask", tt::masked_select(a[0], a.mask(1))),
  };
}
// clang-format on

const Family family(rows<tt::half>(), rows<std::uint8_t>(), rows<std::int8_t>(),
                    rows<std::int32_t>());

}  // namespace
}  // namespace oracle
