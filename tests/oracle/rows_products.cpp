// The rows of products, norms and distances.
#include <optional>
#include <string>
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

#define ADD_PRODUCT(name)                    \
  ROW(name, "input first second beta alpha", \
      tt::name(a[0], a[1], a[2],             \
               a.options(3, &tt::AddProductOptions::beta, &tt::AddProductOptions::alpha)))

template <class T>
Results tensordot(const Call<T>& a) {
  if (!is_list(a.object(2))) return tt::tensordot(a[0], a[1], a.whole(2, 2));
  const auto dims = a.get(2, std::vector<std::vector<Index>>());
  return tt::tensordot(a[0], a[1], tt::Shape(dims[0]), tt::Shape(dims[1]));
}

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Unit = tt::NormalizeOptions;
  using Cosine = tt::CosineSimilarityOptions;
  using Pairwise = tt::PairwiseDistanceOptions;
  using Embedding = tt::CosineEmbeddingLossOptions;
  using Triplet = tt::TripletMarginLossOptions;
  return {
      BINARY(mm), BINARY(bmm), BINARY(mv), BINARY(dot), BINARY(outer), BINARY(inner), BINARY(kron),
      ADD_PRODUCT(addmm), ADD_PRODUCT(addmv), ADD_PRODUCT(addr), ADD_PRODUCT(baddbmm), ADD_PRODUCT(addbmm),
      ROW(einsum, "operands equation", tt::einsum(a.get(1, std::string()), a.get(0, std::vector<tt::Variable<T>>()))),
      ROW(tensordot, "a b dims", tensordot(a)),
      ROW(cross, "input other dim", a.has(2) ? tt::cross(a[0], a[1], a.whole(2)) : tt::cross(a[0], a[1])),
      ROW(linalg.cross, "input other dim", tt::linalg::cross(a[0], a[1], a.whole(2, -1))),
      ROW(bilinear, "input1 input2 weight bias", tt::bilinear(a[0], a[1], a[2], a[3])),
      ROW(linalg.vector_norm, "x ord dim keepdim",
          tt::linalg::vector_norm(a[0], a.get(1, std::optional<double>()), a.dims(2), a.flag(3))),
      ROW(normalize, "input p dim eps",
          tt::normalize(a[0], {.p = a.get(1, Unit().p), .dim = a.whole(2, Unit().dim[0]), .eps = a.get(3, Unit().eps)})),
      ROW(cosine_similarity, "x1 x2 dim eps", tt::cosine_similarity(a[0], a[1], a.options(2, &Cosine::dim, &Cosine::eps))),
      ROW(dist, "input other p", tt::dist(a[0], a[1], a.get(2, 2.0))),
      ROW(pairwise_distance, "x1 x2 p eps keepdim",
          tt::pairwise_distance(a[0], a[1], a.options(2, &Pairwise::p, &Pairwise::eps, &Pairwise::keepdim))),
      ROW(cdist, "x1 x2 p compute_mode",
          tt::cdist(a[0], a[1], a.options(2, &tt::CdistOptions::p, &tt::CdistOptions::compute_mode))),
      ROW(cosine_embedding_loss, "input1 input2 target margin reduction",
          tt::cosine_embedding_loss(a[0], a[1], a[2], a.options(3, &Embedding::margin, &Embedding::reduction))),
      ROW(triplet_margin_loss, "anchor positive negative margin p eps swap reduction",
          tt::triplet_margin_loss(a[0], a[1], a[2], a.options(3, &Triplet::margin, &Triplet::p, &Triplet::eps,
                                                              &Triplet::swap, &Triplet::reduction))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
