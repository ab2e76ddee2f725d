// Dense matrix products, with sums as long as a decoder's.
#pragma once

#include "kernel.hpp"

namespace zoo::decoder {

/// Inputs: x as [rows, terms], and a weight as [outs, terms] or, if not `linear`, [terms, outs].
struct Product {
  Index rows = 16;
  Index terms = 4096;
  Index outs = 16;
  bool linear = false;
  bool trained = false;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    if (!linear) return {{"fused", "{0} @ {1}"}, {"einsum", "torch.einsum('ik,kj->ij', {0}, {1})"}};
    return {{"fused", "F.linear({0}, {1})"},
            {"cast", "({0}.float() @ {1}.float().T).to({0}.dtype)"},
            {"written", "({0}[:, None, :] * {1}).sum(-1)"}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const tt::Shape shape = linear ? tt::Shape{outs, terms} : tt::Shape{terms, outs};
    const Variable x = batch.activation({rows, terms});
    return op(x, batch.weight(shape, 1 / std::sqrt(as_float(terms))));
  }

  /// The row that holds output `out`, if each head's 16 rows alternate between its halves.
  static Index interleaved(Index out) { return out / 16 * 16 + out % 8 * 2 + out % 16 / 8; }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    const float* x = in.floats(0);
    const float* w = in.floats(1);
    const Index summed = craft.has(Bug::terms_skipped) ? terms - 4 : terms;
    return tabulate({rows, outs}, [&](Index i) {
      const Index out = craft.has(Bug::interleaved) ? interleaved(i % outs) : i % outs;
      return linear ? craft.dot(summed, x + i / outs * terms, w + out * terms)
                    : craft.dot(summed, x + i / outs * terms, w + out, 1, outs);
    });
  }

  /// Only for `linear`.
  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    const float* x = in.floats(0);
    const float* w = in.floats(1);
    const Index summed = craft.has(Bug::terms_skipped) ? rows / 8 * 8 : rows;
    const auto dx = [&](Index i) {
      return craft.dot(outs, g + i / terms * outs, w + i % terms, 1, terms);
    };
    const auto dw = [&](Index i) {
      return craft.dot(summed, g + i / terms, x + i % terms, outs, terms);
    };
    return {tabulate({rows, terms}, dx), tabulate({outs, terms}, dw)};
  }
};

inline std::vector<Kernel> product_kernels() {
  return {kernel("product", Product{}),
          kernel("down_projection", Product{.rows = 2, .terms = 16384, .linear = true}),
          kernel("query_projection",
                 Product{.rows = 19, .terms = 256, .outs = 48, .linear = true, .trained = true})};
}

}  // namespace zoo::decoder
