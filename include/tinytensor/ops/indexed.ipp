// Defines what indexed.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/ops/indexed.hpp"
#include "tinytensor/ops/support/indexing.hpp"
#include "tinytensor/ops/support/layout.hpp"

namespace tinytensor::detail {

template <Element T>
void scatter_in_place(const ScatterCall<Tensor<T>>& call, std::string_view op) {
  const auto& [merged, table, index, source] = call;
  check_writable(op, raw(table));
  if (index.numel() == 0) return;
  const auto walk = index_walk(op, raw(source), raw(index), raw(table), merged.dim);
  launch(table.device(),
         kernel::Scatter<T, kernel::Latest>{walk, source.data(), table.mutable_data()});
  note_update(raw(table), raw(index));
  note_update(raw(table), raw(source));
}

#ifdef TINYTENSOR_COMPILED
#define TINYTENSOR_ROW(T, ...) \
  template void scatter_in_place<T>(const ScatterCall<Tensor<T>>&, std::string_view);
TINYTENSOR_COMPUTED_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
#endif

}  // namespace tinytensor::detail
