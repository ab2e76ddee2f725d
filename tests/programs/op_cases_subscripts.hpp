// The op cases of subscripts, copies and promoted operands.
#pragma once

#include <cstdint>

#include "op_cases.hpp"

namespace op_cases {

template <class T>
void add_subscripts(Table<T>& table) {
  using V = tt::Variable<T>;
  using tt::Ellipsis, tt::None, tt::Slice;

  table.each("clone", {{}, {3, 4}}, [](const V& x) { return x.clone(); });
  table.each("contiguous", {{3, 4}}, [](const V& x) { return x.transpose(0, 1).contiguous(); });
  table.each("promotion", {{3, 4}}, [](const V& x) { return x * (x > 0) + x.argmax(0); });

  table.each("subscript_view", {{3, 4, 5}}, [](const V& x) {
    return x[{-1, None, Ellipsis, Slice(1, None, 2)}];
  });
  table.each("subscript_mask", {{3, 4}, {0, 2}}, [](const V& x) { return x[x > 0]; });
  table.add("subscript_positions", [](Inputs<T>& in) {
    const V x = in.normal({3, 4, 5});
    const tt::Variable<std::int64_t> rows = in.indices(6, {2, 1}) - 3;
    return x[{rows, Slice(), in.indices(5, {3})}];
  });
  table.add("subscript_assigned", [](Inputs<T>& in) {
    V h = in.normal({3, 4, 5}).tanh();
    h[1][Slice(None, None, 2)] = in.normal({5});
    h[{Slice(), in.mask({4})}] *= 2;
    return h;
  });
  table.each("subscript_filled", {{3, 4}}, [](const V& x) {
    V h = x.tanh();
    h[h < 0] = 2;
    return h;
  });
  table.add("index_put", [](Inputs<T>& in) {
    const V x = in.normal({4, 3});
    const auto rows = in.indices(4, {6});
    return x.index_put({rows}, in.normal({6, 1}), true);
  });
  table.add("masked_scatter", [](Inputs<T>& in) {
    const V x = in.normal({3, 4});
    const auto mask = in.mask({4});
    return x.masked_scatter(mask, in.normal({5, 3})).masked_select(mask);
  });
  table.add("take", [](Inputs<T>& in) {
    const V x = in.normal({3, 4});
    return x.take(in.indices(12, {2, 5}));
  });
}

}  // namespace op_cases
