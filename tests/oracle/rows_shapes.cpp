// The rows of views, joins and indexing.
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Maybe = std::optional<Index>;
  using Sizes = std::vector<Index>;
  using Several = std::vector<tt::Variable<T>>;
  return {
      ROW(reshape, "input shape", tt::reshape(a[0], a.dims(1))),
      ROW(flatten, "input start_dim end_dim", tt::flatten(a[0], a.whole(1), a.whole(2, -1))),
      ROW(transpose, "input dim0 dim1", tt::transpose(a[0], a.whole(1), a.whole(2))),
      ROW(permute, "input dims", tt::permute(a[0], a.dims(1))),
      ROW(squeeze, "input dim", a.has(1) ? tt::squeeze(a[0], a.dims(1)) : tt::squeeze(a[0])),
      ROW(unsqueeze, "input dim", tt::unsqueeze(a[0], a.whole(1))),
      ROW(expand, "input size", tt::expand(a[0], a.dims(1))),
      ROW(repeat, "input repeats", tt::repeat(a[0], a.dims(1))),
      ROW(narrow, "input dim start length", tt::narrow(a[0], a.whole(1), a.whole(2), a.whole(3))),
      ROW(select, "input dim index", tt::select(a[0], a.whole(1), a.whole(2))),
      ROW(slice, "input dim start end step",
          tt::slice(a[0], a.whole(1), a.get(2, Maybe()), a.get(3, Maybe()), a.whole(4, 1))),
      ROW(slice_scatter, "input src dim start end step",
          tt::slice_scatter(a[0], a[1], a.whole(2), a.get(3, Maybe()), a.get(4, Maybe()), a.whole(5, 1))),
      ROW(cat, "tensors dim", tt::cat(a.get(0, Several()), a.whole(1))),
      ROW(stack, "tensors dim", tt::stack(a.get(0, Several()), a.whole(1))),
      ROW(split, "input size dim",
          is_list(a.object(1)) ? tt::split(a[0], a.get(1, Sizes()), a.whole(2))
                               : tt::split(a[0], a.whole(1), a.whole(2))),
      ROW(chunk, "input chunks dim", tt::chunk(a[0], a.whole(1), a.whole(2))),
      ROW(flip, "input dims", tt::flip(a[0], a.dims(1))),
      ROW(tril, "input diagonal", tt::tril(a[0], a.whole(1))),
      ROW(triu, "input diagonal", tt::triu(a[0], a.whole(1))),
      ROW(pad, "input pad mode value",
          tt::pad(a[0], a.get(1, Sizes()), a.options(2, &tt::PadOptions::mode, &tt::PadOptions::value))),
      ROW(gather, "input dim index", tt::gather(a[0], a.whole(1), a.indices(2))),
      ROW(index_select, "input dim index", tt::index_select(a[0], a.whole(1), a.indices(2))),
      ROW(scatter_add, "input dim index src", tt::scatter_add(a[0], a.whole(1), a.indices(2), a[3])),
      ROW(embedding, "weight input padding_idx scale_grad_by_freq",
          tt::embedding(a.indices(1), a[0], a.options(2, &tt::EmbeddingOptions::padding_idx,
                                                      &tt::EmbeddingOptions::scale_grad_by_freq))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
