// The rows of reductions and scans.
#include <vector>

#include "rows.hpp"
#include "variance.hpp"

namespace oracle {
namespace {

#define EXTREME(name, pairwise)                                       \
  ROW(name, "input dim keepdim",                                      \
      a.is_tensor(1) ? Results(tt::pairwise(a[0], a[1]))              \
      : a.has(1)     ? Results(tt::name(a[0], a.whole(1), a.flag(2))) \
                     : Results(tt::name(a[0])))

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Maybe = std::optional<Index>;
  return {
      REDUCTION(sum), REDUCTION(mean), REDUCTION(amax), REDUCTION(amin), REDUCTION(logsumexp),
      EXTREME(max, maximum), EXTREME(min, minimum),
      ROW(argmax, "input dim keepdim", tt::argmax(a[0], a.get(1, Maybe()), a.flag(2))),
      ROW(argmin, "input dim keepdim", tt::argmin(a[0], a.get(1, Maybe()), a.flag(2))),
      ROW(var, "input dim unbiased keepdim correction",
          tt::var(a[0], variance_dims(a), variance_options(a))),
      ROW(std, "input dim unbiased keepdim correction",
          tt::std(a[0], variance_dims(a), variance_options(a))),
      ROW(cumsum, "input dim", tt::cumsum(a[0], a.whole(1))),
      ROW(cumprod, "input dim", tt::cumprod(a[0], a.whole(1))),
      ROW(topk, "input k dim largest sorted", tt::topk(a[0], a.whole(1), a.whole(2, -1), a.flag(3, true))),
      ROW(softmax, "input dim", tt::softmax(a[0], a.whole(1))),
      ROW(log_softmax, "input dim", tt::log_softmax(a[0], a.whole(1))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
