// Further ops that take or give a list of tensors, composed from those of join.hpp and view.hpp.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/rearrange.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/unpack.hpp"

namespace tinytensor {

/// The options of `meshgrid`.
struct MeshgridOptions {
  /// With "ij", dimension `i` follows input `i`. With "xy", the first two are swapped.
  std::string indexing = "ij";
};

/// Views of every position along `dim`, each without that dimension.
template <Operand X>
std::vector<X> unbind(const X& input, Integer dim = 0) {
  std::vector<X> parts(static_cast<std::size_t>(detail::size_to_split("unbind", input, dim)));
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = select(input, dim, i);
  return parts;
}

/// Views of a tensor's rows, as in `auto [source, target] = unpack<2>(edges)`.
template <std::size_t Count, Operand X>
std::array<X, Count> unpack(const X& tensor) {
  return unpack<Count>(unbind(tensor));
}

/// `split` by a list of sizes.
template <Operand X>
std::vector<X> split_with_sizes(const X& input, const std::vector<std::int64_t>& sizes,
                                Integer dim = 0) {
  return split(input, sizes, dim);
}

/// Views of exactly `sections` parts along `dim`. The first ones may be one longer than the rest.
template <Operand X>
std::vector<X> tensor_split(const X& input, Integer sections, Integer dim = 0) {
  const std::int64_t whole = detail::size_to_split("tensor_split", input, dim);
  detail::check(sections > 0, "tensor_split: the number of sections, ", sections,
                ", must be positive");
  std::vector<std::int64_t> sizes(static_cast<std::size_t>(sections), whole / sections);
  for (std::int64_t i = 0; i < whole % sections; ++i) ++sizes[static_cast<std::size_t>(i)];
  return split(input, sizes, dim);
}

/// Views of the parts that cuts at `indices` make along `dim`.
template <Operand X>
std::vector<X> tensor_split(const X& input, const std::vector<std::int64_t>& indices,
                            Integer dim = 0) {
  const std::int64_t whole = detail::size_to_split("tensor_split", input, dim);
  std::vector<X> parts(indices.size() + 1);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] =
        slice(input, dim, i == 0 ? 0 : indices[i - 1], i < indices.size() ? indices[i] : whole);
  }
  return parts;
}

/// The same, for a list in braces. `{2}` is one cut, and not two sections.
template <Operand X>
std::vector<X> tensor_split(const X& input, std::initializer_list<std::int64_t> indices,
                            Integer dim = 0) {
  return tensor_split(input, std::vector<std::int64_t>(indices), dim);
}

/// The same, for a tensor: a scalar is a number of sections, and a vector lists the cuts.
template <Operand X, OperandOf<std::int64_t> Cuts>
std::vector<X> tensor_split(const X& input, const Cuts& cuts, Integer dim = 0) {
  detail::check(cuts.dim() <= 1, "tensor_split: the cuts have shape ", cuts.shape(),
                ", but must be a scalar or a vector");
  return cuts.dim() == 0 ? tensor_split(input, cuts.item(), dim)
                         : tensor_split(input, cuts.to_vector(), dim);
}

/// Joins vectors end to end, and other tensors along dimension 1.
template <Operand X>
X hstack(std::vector<X> tensors) {
  detail::check(!tensors.empty(), "hstack: there are no tensors to join");
  for (X& x : tensors) x = atleast_1d(x);
  return cat(tensors, tensors[0].dim() == 1 ? 0 : 1);
}

/// Joins tensors along dimension 0. A vector counts as one row.
template <Operand X>
X vstack(std::vector<X> tensors) {
  for (X& x : tensors) x = atleast_2d(x);
  return cat(tensors, 0);
}

/// Joins tensors along dimension 2, after `atleast_3d`.
template <Operand X>
X dstack(std::vector<X> tensors) {
  for (X& x : tensors) x = atleast_3d(x);
  return cat(tensors, 2);
}

/// Joins tensors along dimension 1. A vector counts as one column.
template <Operand X>
X column_stack(std::vector<X> tensors) {
  for (X& x : tensors) x = x.dim() >= 2 ? x : reshape(x, {x.numel(), 1});
  return cat(tensors, 1);
}

/// Views of the tensors, each expanded to the shape that they broadcast to.
template <Operand X>
std::vector<X> broadcast_tensors(std::vector<X> tensors) {
  Shape shape;
  for (const X& x : tensors) {
    shape = detail::broadcast_shapes("broadcast_tensors", shape, x.shape());
  }
  for (X& x : tensors) x = expand(x, shape);
  return tensors;
}

/// Defines an op's overloads for a list in braces, and for one that mixes Tensors and Variables.
#define TINYTENSOR_IN_BRACES(name)              \
  template <Operand X>                          \
  auto name(std::initializer_list<X> tensors) { \
    return name(std::vector<X>(tensors));       \
  }                                             \
  template <Floating T = float>                 \
  auto name(const Variables<T>& tensors) {      \
    return name(tensors.items);                 \
  }

/// The same ops, for lists in braces.
TINYTENSOR_IN_BRACES(hstack)
TINYTENSOR_IN_BRACES(vstack)
TINYTENSOR_IN_BRACES(dstack)
TINYTENSOR_IN_BRACES(column_stack)
TINYTENSOR_IN_BRACES(broadcast_tensors)

#undef TINYTENSOR_IN_BRACES

/// For each vector, a view of it as one coordinate of the grid that all of them span.
template <Operand X>
std::vector<X> meshgrid(std::vector<X> tensors, const MeshgridOptions& options = {}) {
  detail::check(options.indexing == "ij" || options.indexing == "xy", "meshgrid: indexing is \"",
                options.indexing, R"(", but must be "ij" or "xy")");
  detail::check(!tensors.empty(), "meshgrid: there are no tensors");
  const int rank = static_cast<int>(tensors.size());
  const bool swapped = options.indexing == "xy" && rank >= 2;
  int d = 0;
  for (X& x : tensors) {
    detail::check(x.dim() <= 1, "meshgrid: tensor ", d, " has shape ", x.shape(),
                  ", but must be a vector");
    const int axis = swapped && d < 2 ? 1 - d : d;
    x = reshape(x, detail::replaced(detail::filled(rank, 1), axis, x.numel()));
    ++d;
  }
  return broadcast_tensors(std::move(tensors));
}

/// The same, for a list in braces.
template <Operand X>
std::vector<X> meshgrid(std::initializer_list<X> tensors, const MeshgridOptions& options = {}) {
  return meshgrid(std::vector<X>(tensors), options);
}

/// The same, for a list that mixes Tensors and Variables.
template <Floating T = float>
std::vector<Variable<T>> meshgrid(const Variables<T>& tensors,
                                  const MeshgridOptions& options = {}) {
  return meshgrid(tensors.items, options);
}

}  // namespace tinytensor
