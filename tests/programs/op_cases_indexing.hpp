// The op cases of the further views, sorting, scatters and counting.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "op_cases.hpp"

namespace op_cases {

// clang-format off
template <class T>
void add_further_views(Table<T>& table) {
  using V = tt::Variable<T>;
  table.each("view_forms", {{3, 4}}, [](const V& x) { return tt::view_as(tt::ravel(tt::t(x)), x) * tt::reshape_as(tt::numpy_T(x), x); });
  table.each("movedim", {{2, 6, 3}}, [](const V& x) { return tt::mT(tt::movedim(tt::unflatten(x, 1, {-1, 2}), {0, 1}, {2, 0})); });
  table.each("unbind", {{3, 2, 5}}, [](const V& x) { return tt::hstack(tt::unbind(x, 1)); });
  table.each("tensor_split", {{7, 3}}, [](const V& x) { return tt::vstack({tt::tensor_split(x, 3)[1], tt::tensor_split(x, {2, -1})[1]}); });
  table.each("meshgrid", {{4}}, [](const V& x) { return tt::dstack(tt::meshgrid({x, tt::narrow(x, 0, 1, 3)}, {.indexing = "xy"})); });
  table.each("tile", {{2, 3}}, [](const V& x) { return tt::rot90(tt::tile(x, {2})); });
  table.each("roll", {{3, 5}}, [](const V& x) { return tt::roll(x, {1, -7}, {0, 1}) * tt::roll(x, 4); });
  table.each("diagonal", {{3, 4, 5}, {0, 2, 3}}, [](const V& x) { return tt::diagonal(x, -1, 2, 0); });
  table.each("diag_embed", {{2, 3}}, [](const V& x) { return tt::diag_embed(x, 1, 2, 0) * tt::trace(x); });
  table.each("diagonal_scatter", {{4, 5}}, [](const V& x) { return tt::diagonal_scatter(x, tt::diag(x), 1); });
  table.each("unfold_view", {{2, 9, 3}, {0, 4, 1}}, [](const V& x) { return tt::unfold(x, 1, 4, 2); });
  table.each("diff", {{3, 6}}, [](const V& x) { return tt::diff(x, 2, 1, x); });
  table.add("repeat_interleave", [](Inputs<T>& in) {
    const V x = tt::repeat_interleave(in.normal({2, 5}), 2, 0);
    return tt::repeat_interleave(x, tt::Variable(in.indices(3, {5})), 1);
  });
}

template <class T>
void add_sorting(Table<T>& table) {
  using V = tt::Variable<T>;
  const auto tied = &Inputs<T>::tied;
  table.each("sort", {{}, {0, 3}, {37, 3}}, [](const V& x) { return tt::sort(x, 0).values; }, tied);
  table.each("sort_descending", {{3, 70}}, [](const V& x) { return tt::sort(x, {.descending = true}).values; }, tied);
  table.each("kthvalue", {{3, 9}}, [](const V& x) { return tt::kthvalue(x, 3).values; }, tied);
  table.each("median", {{6, 3}}, [](const V& x) { return tt::median(x, 0).values * tt::median(x); }, tied);
  table.each("cummax", {{9, 7}}, [](const V& x) { return tt::cummax(x, 0).values * tt::cummin(x, 1).values; }, tied);
  table.each("unique", {{9, 2}}, [](const V& x) { return tt::unique(x, {.dim = 0}).values * tt::sum(tt::unique_consecutive(x)); }, tied);
  table.add_non_finite("sort", [](Inputs<T>& in) {
    const V x = tt::tile(in.special(), {2});
    return tt::stack({tt::sort(x).values, tt::sort(x, 0, true).values, tt::cummin(tt::roll(x, -1), 0).values});
  });
  table.add("searchsorted", [](Inputs<T>& in) {
    const V sorted = tt::sort(in.tied({3, 9})).values;
    const V x = in.tied({3, 4});
    return x * tt::cast<T>(tt::searchsorted(sorted, x, {.right = true}) * 10 + tt::bucketize(x, tt::select(sorted, 0, 1)));
  });
}

template <class T>
void add_scatters(Table<T>& table) {
  using V = tt::Variable<T>;
  table.add("scatter", [](Inputs<T>& in) {
    const V x = in.normal({4, 3});
    const V source = in.normal({9, 3});
    return tt::scatter(x, 0, in.indices(4, {7, 2}), source);
  });
  for (const std::string reduce : {"sum", "prod", "mean", "amax", "amin"}) {
    for (const bool include_self : {true, false}) {
      table.add("scatter_reduce_" + reduce, [=](Inputs<T>& in) {
        const V x = in.tied({5, 3});
        const V source = include_self ? in.tied({9, 3}) : in.normal({9, 3});
        return tt::scatter_reduce(x, 0, in.indices(4, {9, 3}), source, reduce, {.include_self = include_self});
      });
    }
  }
  table.add("index_add", [](Inputs<T>& in) {
    const V x = in.normal({4, 19});
    const V source = in.normal({9, 19});
    return tt::index_add(x, 0, in.indices(4, {9}), source, {.alpha = -0.3});
  });
  table.add("index_copy", [](Inputs<T>& in) {
    const V x = in.normal({3, 6});
    const auto index = in.indices(6, {2});
    return tt::index_fill(tt::index_copy(x, 1, index, in.normal({3, 2})), 1, -index - 1, tt::mean(x));
  });
  table.each("select_scatter", {{3, 4}}, [](const V& x) { return tt::select_scatter(x, tt::sum(x, 1), 1, -2); });
  table.add("take_along_dim", [](Inputs<T>& in) {
    const V x = in.normal({1, 5, 3});
    return tt::take_along_dim(x, in.indices(5, {2, 4, 1}), 1);
  });
  table.add("bincount", [](Inputs<T>& in) {
    const tt::Variable<std::int64_t> labels = in.indices(4, {9});
    return tt::bincount(labels, in.normal({9}), {.minlength = 6}) * tt::cast<T>(tt::one_hot(labels, 6));
  });
}

template <class T>
void add_further_reductions(Table<T>& table) {
  using V = tt::Variable<T>;
  const auto tied = &Inputs<T>::tied;
  table.each("prod", {{0, 3}, {4, 7}}, [](const V& x) { return tt::prod(x, 0) + tt::prod(x); }, tied);
  table.each("any", {{9, 2}}, [](const V& x) { return x * tt::cast<T>(tt::any(x > 0, 1, true) & tt::all(x, 1, true)) * tt::cast<T>(tt::count_nonzero(x)); }, tied);
  table.each("aminmax", {{3, 7}}, [](const V& x) { const auto [low, high] = tt::aminmax(x, 1); return high - low * 2; }, tied);
  table.each("var_mean", {{3, 7}}, [](const V& x) { return tt::var_mean(x, 1).second / tt::std_mean(x, 1).first; });
  table.add_non_finite("nanmean", [](Inputs<T>& in) {
    const V x = in.normal({5, 7});
    return tt::nanmean(tt::masked_fill(x, in.mask({5, 7}), NAN), 0);
  });
}
// clang-format on

template <class T>
void add_indexing(Table<T>& table) {
  add_further_views(table);
  add_sorting(table);
  add_scatters(table);
  add_further_reductions(table);
}

}  // namespace op_cases
