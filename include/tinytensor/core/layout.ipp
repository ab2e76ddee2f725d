// Defines what layout.hpp declares.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "tinytensor/core/layout.hpp"

namespace tinytensor::detail {

// Every op calls several of these, so they go through pointers where they can: `Shape::operator[]`
// checks its index each time.

TINYTENSOR_DEFINE Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  Index step = 1;
  for (Index* entry = strides.end(); entry != strides.begin();) {
    const Index size = std::exchange(*--entry, step);
    step *= std::max<Index>(size, 1);
  }
  return strides;
}

TINYTENSOR_DEFINE Shape strides_in_order(const Shape& shape, const Shape& order) {
  Shape strides = shape;
  Index step = 1;
  for (int d = shape.rank() - 1; d >= 0; --d) {
    strides[order[d]] = step;
    step *= std::max<Index>(shape[order[d]], 1);
  }
  return strides;
}

TINYTENSOR_DEFINE Shape channels_last_strides(const Shape& shape) {
  return strides_in_order(shape, {0, 2, 3, 1});
}

TINYTENSOR_DEFINE bool same_layout(const Shape& shape, const Shape& a, const Shape& b) {
  const Index* first = a.begin();
  const Index* second = b.begin();
  for (const Index size : shape) {
    if (*first++ != *second++ && size != 1) return shape.numel() == 0;
  }
  return true;
}

TINYTENSOR_DEFINE bool is_row_major(const Shape& shape, const Shape& strides) {
  Index step = 1;
  const Index* const sizes = shape.begin();
  const Index* const steps = strides.begin();
  for (std::size_t d = shape.size(); d-- > 0; step *= sizes[d]) {
    if (steps[d] != step && sizes[d] != 1) return shape.numel() == 0;
  }
  return true;
}

TINYTENSOR_DEFINE Shape stride_order(const Shape& shape, const Shape& strides) {
  Shape result;
  for (int d = 0; d < shape.rank(); ++d) result.push_back(d);
  Index* const order = result.begin();
  const Index* const sizes = shape.begin();
  const Index* const steps = strides.begin();
  const auto has_order = [&](int d) { return sizes[d] > 1 && steps[d] != 0; };
  for (int i = 0; i < shape.rank(); ++i) {
    for (int j = i + 1; j < shape.rank() && has_order(i); ++j) {
      if (has_order(j) && std::abs(steps[order[j]]) > std::abs(steps[order[i]])) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return result;
}

TINYTENSOR_DEFINE Shape dense_strides_like(const Shape& shape, const Shape& strides) {
  return is_row_major(shape, strides) ? strides
                                      : strides_in_order(shape, stride_order(shape, strides));
}

TINYTENSOR_DEFINE Shape broadcast_strides(const Shape& shape, const Shape& strides,
                                          const Shape& target) {
  if (shape == target) return strides;
  Shape out = filled(target.rank(), 0);
  for (int d = -1; d >= -shape.rank(); --d) out[d] = shape[d] == target[d] ? strides[d] : 0;
  return out;
}

TINYTENSOR_DEFINE std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides,
                                                        const Shape& target) {
  if (is_row_major(shape, strides)) return row_major_strides(target);
  Shape out = filled(target.rank(), 1);
  int next = target.rank() - 1;
  // Each run of dimensions that are contiguous among themselves must split evenly in the target.
  for (int d = shape.rank() - 1; d >= 0;) {
    while (d > 0 && shape[d] == 1) --d;
    const Index step = strides[d];
    Index run = shape[d--];
    for (; d >= 0 && (shape[d] == 1 || strides[d] == run * step); --d) run *= shape[d];
    Index covered = 1;
    for (; next >= 0 && covered < run; covered *= target[next--]) out[next] = covered * step;
    if (covered != run) return std::nullopt;
  }
  return out;
}

}  // namespace tinytensor::detail
