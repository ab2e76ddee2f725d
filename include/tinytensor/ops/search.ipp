// Defines what search.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/search.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE Searchsorted search_for(const SearchsortedOptions& options,
                                          const Shape& sequence) {
  const std::string& side = options.side;
  check(side.empty() || side == "left" || side == "right", "searchsorted: side is \"", side,
        R"(", but must be "left" or "right")");
  check(side != "left" || !options.right, R"(searchsorted: side is "left", but right is true)");
  check(!options.sorter.defined() || options.sorter.shape() == sequence, "searchsorted: sorter ",
        options.sorter.shape(), " must have the shape of the sequence, ", sequence);
  return {options.right || side == "right"};
}

// PyTorch warns of operands that are not contiguous.
TINYTENSOR_DEFINE_COLD std::string Searchsorted::torch() const {
  return text("torch.searchsorted({0}.contiguous(), {1}.contiguous()",
              keyword("right", right, false), ')');
}

template <Numeric T>
Tensor<Index> Searchsorted::forward(const Tensor<T>& sorted, const Tensor<T>& values) const {
  check(sorted.dim() > 0, "searchsorted: the sequence has no dimensions");
  const int last = sorted.dim() - 1;
  const Shape rows = erased(sorted.shape(), last);
  check(last == 0 || (values.dim() == sorted.dim() && erased(values.shape(), last) == rows),
        "searchsorted: the sequence ", raw(sorted).shape, " and the values ", raw(values).shape,
        " may differ only in their last size");
  const kernel::Extent extent{rows.numel(), sorted.size(last),
                              last == 0 ? values.numel() : values.size(last)};
  Tensor<Index> out = empty<Index>(values.shape(), values.device());
  launch(out.device(), kernel::Bisect<T>{out.mutable_data(), row_major(sorted).data(),
                                         row_major(values).data(), extent, right});
  return out;
}

TINYTENSOR_COMPILE_OP(Searchsorted);

}  // namespace tinytensor::detail
