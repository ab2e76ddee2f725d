// The rows of the losses that are composed of element-wise ops.
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Smooth = tt::SmoothL1LossOptions;
  using Binary = tt::BinaryLossOptions<T>;
  using Kl = tt::KlDivOptions;
  using Poisson = tt::PoissonNllLossOptions;
  using Gaussian = tt::GaussianNllLossOptions;
  using Ranking = tt::MarginRankingLossOptions;
  using Hinge = tt::HingeEmbeddingLossOptions;
  return {
      ROW(smooth_l1_loss, "input target reduction beta",
          tt::smooth_l1_loss(a[0], a[1], a.options(2, &Smooth::reduction, &Smooth::beta))),
      ROW(binary_cross_entropy, "input target weight reduction",
          tt::binary_cross_entropy(a[0], a[1], a.options(2, &Binary::weight, &Binary::reduction))),
      ROW(multilabel_soft_margin_loss, "input target weight reduction",
          tt::multilabel_soft_margin_loss(a[0], a[1], a.options(2, &Binary::weight, &Binary::reduction))),
      ROW(kl_div, "input target reduction log_target",
          tt::kl_div(a[0], a[1], a.options(2, &Kl::reduction, &Kl::log_target))),
      ROW(poisson_nll_loss, "input target log_input full eps reduction",
          tt::poisson_nll_loss(a[0], a[1], a.options(2, &Poisson::log_input, &Poisson::full, &Poisson::eps,
                                                     &Poisson::reduction))),
      ROW(gaussian_nll_loss, "input target var full eps reduction",
          tt::gaussian_nll_loss(a[0], a[1], a[2], a.options(3, &Gaussian::full, &Gaussian::eps, &Gaussian::reduction))),
      ROW(margin_ranking_loss, "input1 input2 target margin reduction",
          tt::margin_ranking_loss(a[0], a[1], a[2], a.options(3, &Ranking::margin, &Ranking::reduction))),
      ROW(hinge_embedding_loss, "input target margin reduction",
          tt::hinge_embedding_loss(a[0], a[1], a.options(2, &Hinge::margin, &Hinge::reduction))),
      ROW(soft_margin_loss, "input target reduction",
          tt::soft_margin_loss(a[0], a[1], a.options(2, &tt::LossOptions::reduction))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
