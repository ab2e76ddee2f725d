// The rows of the losses.
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Nll = tt::NllLossOptions<T>;
  using Cross = tt::CrossEntropyOptions<T>;
  using Binary = tt::BinaryCrossEntropyOptions<T>;
  using Huber = tt::HuberLossOptions;
  return {
      ROW(nll_loss, "input target weight ignore_index reduction",
          tt::nll_loss(a[0], a.indices(1), a.options(2, &Nll::weight, &Nll::ignore_index, &Nll::reduction))),
      ROW(cross_entropy, "input target weight ignore_index reduction label_smoothing", [&] {
            const auto options =
                a.options(2, &Cross::weight, &Cross::ignore_index, &Cross::reduction, &Cross::label_smoothing);
            return a.template holds<T>(1) ? tt::cross_entropy(a[0], a[1], options)
                                          : tt::cross_entropy(a[0], a.indices(1), options);
          }()),
      ROW(mse_loss, "input target reduction", tt::mse_loss(a[0], a[1], a.options(2, &tt::LossOptions::reduction))),
      ROW(l1_loss, "input target reduction", tt::l1_loss(a[0], a[1], a.options(2, &tt::LossOptions::reduction))),
      ROW(huber_loss, "input target reduction delta",
          tt::huber_loss(a[0], a[1], a.options(2, &Huber::reduction, &Huber::delta))),
      ROW(binary_cross_entropy_with_logits, "input target weight reduction pos_weight",
          tt::binary_cross_entropy_with_logits(a[0], a[1], a.options(2, &Binary::weight, &Binary::reduction,
                                                                     &Binary::pos_weight))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
