// The rows of the further views, sorting, scatters and counting.
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "rows.hpp"
#include "variance.hpp"

namespace oracle {
namespace {

template <class T>
using Several = std::vector<tt::Variable<T>>;
using Maybe = std::optional<Index>;
using Sizes = std::vector<Index>;

/// Tensors that PyTorch takes as one list, or as up to four arguments.
template <class T>
Several<T> listed(const Call<T>& a) {
  if (is_list(a.object(0))) return a.get(0, Several<T>());
  Several<T> all;
  for (std::size_t i = 0; i < 4 && a.has(i); ++i) all.push_back(a[i]);
  return all;
}

template <class T>
Several<T> on_each(Several<T> all, tt::Variable<T> (*op)(const tt::Variable<T>&)) {
  for (tt::Variable<T>& x : all) x = op(x);
  return all;
}

template <class Two>
auto both(const Two& two) {
  const auto& [first, second] = two;
  return std::vector{first, second};
}

template <class X>
Results asked_for(const tt::UniqueResult<X>& found) {
  Results all(found.values);
  for (const auto& further : {found.inverse_indices, found.counts}) {
    if (further.defined()) all.nodes.push_back(tt::detail::node_of(further));
  }
  return all;
}

tt::UniqueOptions unique_options(const Arguments& a) {
  using Options = tt::UniqueOptions;
  return a.options(1, &Options::return_inverse, &Options::return_counts, &Options::dim);
}

tt::SortOptions sort_options(const Arguments& a) {
  return a.options(1, &tt::SortOptions::dim, &tt::SortOptions::descending,
                   &tt::SortOptions::stable);
}

tt::SearchsortedOptions search_options(const Arguments& a) {
  using Options = tt::SearchsortedOptions;
  return a.options(3, &Options::right, &Options::side, &Options::sorter);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define JOIN(name) ROW(name, "tensors", tt::name(a.get(0, Several<T>())))
#define EACH(name) ROW(name, "a b c d", on_each<T>(listed(a), tt::name))
// NOLINTEND(bugprone-macro-parentheses)

// `out_int32` is read and not used, since the tests widen PyTorch's int32 results.
// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  return {
      ROW(view, "input shape", tt::view(a[0], a.dims(1))),
      BINARY(view_as), BINARY(reshape_as), BINARY(expand_as),
      ROW(broadcast_to, "input shape", tt::broadcast_to(a[0], a.dims(1))),
      ROW(broadcast_tensors, "a b c d", tt::broadcast_tensors(listed(a))),
      ROW(meshgrid, "a b c d indexing", tt::meshgrid(listed(a), a.options(4, &tt::MeshgridOptions::indexing))),
      ROW(unflatten, "input dim sizes", tt::unflatten(a[0], a.whole(1), a.dims(2))),
      ROW(movedim, "input source destination", tt::movedim(a[0], a.dims(1), a.dims(2))),
      UNARY(t), UNARY(mT), UNARY(ravel), UNARY(fliplr), UNARY(flipud), UNARY(trace), UNARY(msort),
      ROW(T, "input", tt::numpy_T(a[0])),
      EACH(atleast_1d), EACH(atleast_2d), EACH(atleast_3d),
      JOIN(hstack), JOIN(vstack), JOIN(dstack), JOIN(column_stack),
      ROW(unbind, "input dim", tt::unbind(a[0], a.whole(1))),
      ROW(split_with_sizes, "input sizes dim", tt::split_with_sizes(a[0], a.get(1, Sizes()), a.whole(2))),
      ROW(tensor_split, "input cuts dim",
          a.is_tensor(1)         ? tt::tensor_split(a[0], a.indices(1), a.whole(2))
          : is_list(a.object(1)) ? tt::tensor_split(a[0], a.get(1, Sizes()), a.whole(2))
                                 : tt::tensor_split(a[0], a.whole(1), a.whole(2))),
      ROW(tile, "input dims", tt::tile(a[0], a.dims(1))),
      ROW(repeat_interleave, "input repeats dim output_size",
          a.is_tensor(1) ? tt::repeat_interleave(a[0], a.indices(1), a.get(2, Maybe()), a.get(3, Maybe()))
                         : tt::repeat_interleave(a[0], a.whole(1), a.get(2, Maybe()))),
      ROW(roll, "input shifts dims", tt::roll(a[0], a.dims(1), a.dims(2))),
      ROW(rot90, "input k dims", tt::rot90(a[0], a.whole(1, 1), a.get(2, tt::Shape{0, 1}))),
      ROW(diag, "input diagonal", tt::diag(a[0], a.whole(1))),
      ROW(diagflat, "input offset", tt::diagflat(a[0], a.whole(1))),
      ROW(diagonal, "input offset dim1 dim2", tt::diagonal(a[0], a.whole(1), a.whole(2), a.whole(3, 1))),
      ROW(diag_embed, "input offset dim1 dim2", tt::diag_embed(a[0], a.whole(1), a.whole(2, -2), a.whole(3, -1))),
      ROW(diagonal_scatter, "input src offset dim1 dim2",
          tt::diagonal_scatter(a[0], a[1], a.whole(2), a.whole(3), a.whole(4, 1))),
      ROW(unfold, "input dimension size step", tt::unfold(a[0], a.whole(1), a.whole(2), a.whole(3))),
      ROW(diff, "input n dim prepend append", tt::diff(a[0], a.whole(1, 1), a.whole(2, -1), a[3], a[4])),

      ROW(sort, "input dim descending stable", tt::sort(a[0], sort_options(a))),
      ROW(argsort, "input dim descending stable", tt::argsort(a[0], sort_options(a))),
      ROW(kthvalue, "input k dim keepdim", tt::kthvalue(a[0], a.whole(1), a.whole(2, -1), a.flag(3))),
      ROW(median, "input dim keepdim",
          a.has(1) ? Results(tt::median(a[0], a.whole(1), a.flag(2))) : Results(tt::median(a[0]))),
      ROW(cummax, "input dim", tt::cummax(a[0], a.whole(1))),
      ROW(cummin, "input dim", tt::cummin(a[0], a.whole(1))),
      ROW(searchsorted, "sorted_sequence input out_int32 right side sorter",
          a.is_tensor(1) ? tt::searchsorted(a[0], a[1], search_options(a))
                         : tt::searchsorted(a[0], a.get(1, 0.0), search_options(a))),
      ROW(bucketize, "input boundaries out_int32 right", tt::bucketize(a[0], a[1], {.right = a.flag(3)})),
      ROW(unique, "input return_inverse return_counts dim sorted", asked_for(tt::unique(a[0], unique_options(a)))),
      ROW(unique_consecutive, "input return_inverse return_counts dim",
          asked_for(tt::unique_consecutive(a[0], unique_options(a)))),
      ROW(bincount, "input weights minlength",
          a.has(1) ? Results(tt::bincount(a.indices(0), a.indices(1), {.minlength = a.whole(2)}))
                   : Results(tt::bincount(a.indices(0), {.minlength = a.whole(2)}))),
      ROW(one_hot, "input num_classes", tt::one_hot(a.indices(0), a.whole(1, -1))),

      ROW(scatter, "input dim index src reduce",
          a.is_tensor(3) ? tt::scatter(a[0], a.whole(1), a.indices(2), a[3], {.reduce = a.get(4, std::string())})
                         : tt::scatter(a[0], a.whole(1), a.indices(2), a.get(3, 0.0), {.reduce = a.get(4, std::string())})),
      ROW(scatter_reduce, "input dim index src reduce include_self",
          tt::scatter_reduce(a[0], a.whole(1), a.indices(2), a[3], a.get(4, std::string()), {.include_self = a.flag(5, true)})),
      ROW(index_add, "input dim index source alpha",
          tt::index_add(a[0], a.whole(1), a.indices(2), a[3], {.alpha = a.get(4, 1.0)})),
      ROW(index_copy, "input dim index source", tt::index_copy(a[0], a.whole(1), a.indices(2), a[3])),
      ROW(index_fill, "input dim index value",
          a.is_tensor(3) ? tt::index_fill(a[0], a.whole(1), a.indices(2), a[3])
                         : tt::index_fill(a[0], a.whole(1), a.indices(2), a.get(3, 0.0))),
      ROW(select_scatter, "input src dim index", tt::select_scatter(a[0], a[1], a.whole(2), a.whole(3))),
      ROW(take_along_dim, "input indices dim", tt::take_along_dim(a[0], a.indices(1), a.get(2, Maybe()))),

      REDUCTION(any), REDUCTION(all), REDUCTION(nansum), REDUCTION(nanmean),
      ROW(count_nonzero, "input dim", tt::count_nonzero(a[0], a.dims(1))),
      ROW(prod, "input dim keepdim", a.has(1) ? tt::prod(a[0], a.whole(1), a.flag(2)) : tt::prod(a[0])),
      ROW(aminmax, "input dim keepdim", both(tt::aminmax(a[0], a.get(1, Maybe()), a.flag(2)))),
      ROW(var_mean, "input dim unbiased keepdim correction",
          both(tt::var_mean(a[0], variance_dims(a), variance_options(a)))),
      ROW(std_mean, "input dim unbiased keepdim correction",
          both(tt::std_mean(a[0], variance_dims(a), variance_options(a)))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
