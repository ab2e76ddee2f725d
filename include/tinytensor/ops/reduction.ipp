// Defines what reduction.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/reduction.hpp"
#include "tinytensor/ops/support/dimensions.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE unsigned Reduction::bits(std::string_view op, const Shape& shape) const {
  return dims.empty() ? ~0U : dimension_bits(op, dims, shape);
}

TINYTENSOR_DEFINE Shape Reduction::result_shape(std::string_view op, const Shape& shape,
                                                bool keep) const {
  const unsigned reduced = bits(op, shape);
  Shape out;
  for (int d = 0; d < shape.rank(); ++d) {
    if (!has_bit(reduced, d) || keep) out.push_back(has_bit(reduced, d) ? 1 : shape[d]);
  }
  return out;
}

TINYTENSOR_DEFINE Index Reduction::count(std::string_view op, const Shape& shape) const {
  const unsigned reduced = bits(op, shape);
  Index terms = 1;
  for (int d = 0; d < shape.rank(); ++d) terms *= has_bit(reduced, d) ? shape[d] : 1;
  return terms;
}

TINYTENSOR_DEFINE_COLD std::string Reduction::spell(std::string_view function,
                                                    std::string_view extra) const {
  const std::string where = dims.empty() && !keepdim ? "" : ", dim=" + dims_literal(dims);
  return text("torch.", function, "({0}", where, extra, keyword("keepdim", keepdim, false), ')');
}

}  // namespace tinytensor::detail
