// The operators that write or combine updates into a copy of a tensor.
#pragma once

#include <cstddef>
#include <numeric>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/indexing.hpp"

namespace tinytensor::detail::onnx {

/// `table` with row `targets[i]` replaced by row `i` of `updates`. Of several, the last stays.
template <class X>
X with_rows(const X& table, const Integers& targets, const X& updates) {
  Integers sources(table.size(0));
  std::iota(sources.begin(), sources.end(), 0);
  Index next = table.size(0);
  for (const Index target : targets) sources[target] = next++;
  return index_select(cat(std::vector<X>{table, updates}, 0), 0, vector_of(sources));
}

/// As `with_rows`, but each update is combined with what its row holds by then.
template <class X>
X reduced_into(X table, const Integers& targets, const X& updates, std::string_view reduction) {
  if (reduction == "none") return with_rows(table, targets, updates);
  if (reduction == "add") {
    return scatter_add(table, 0, expand(unsqueeze(vector_of(targets), 1), updates.shape()),
                       updates);
  }
  // Round n takes the nth update of each row, so no row comes twice in a round.
  struct Round {
    Integers targets, updates;
  };
  std::vector<Round> rounds;
  std::vector<std::size_t> seen(table.size(0));
  for (Index i = 0; i < updates.size(0); ++i) {
    const std::size_t turn = seen[targets[i]]++;
    if (turn == rounds.size()) rounds.emplace_back();
    rounds[turn].targets.push_back(targets[i]);
    rounds[turn].updates.push_back(i);
  }
  for (const Round& one : rounds) {
    const X a = index_select(table, 0, vector_of(one.targets));
    const X b = index_select(updates, 0, vector_of(one.updates));
    const X both = reduction == "mul" ? a * b : reduction == "max" ? maximum(a, b) : minimum(a, b);
    table = with_rows(table, one.targets, both);
  }
  return table;
}

/// Takes the data, which is the first input, and the updates, which are the third, as rows: those
/// of the data are numbered by its first `depth` dimensions.
template <class T>
AnyVariable scattered(const Call<T>& call, const Integers& targets, int depth) {
  const Shape shape = call.shape(0);
  const Index width = part(shape, depth, shape.rank()).numel();
  const std::string_view reduction = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  return call.same_type([&](auto get) {
    const auto table = reshape(get(0), {part(shape, 0, depth).numel(), width});
    const auto updates = reshape(get(2), {static_cast<Index>(targets.size()), width});
    return reshape(reduced_into(table, targets, updates, reduction), shape);
  });
}

template <class T>
AnyVariable scattered_by_coordinates(Call<T>& call) {
  const Integers targets = slice_numbers(call);
  const Shape data = call.shape(0);
  const Shape indices = call.shape(1);
  const auto depth = static_cast<int>(indices[-1]);
  call.require_shape(2,
                     joined(erased(indices, indices.rank() - 1), part(data, depth, data.rank())));
  return scattered(call, targets, depth);
}

template <class T>
AnyVariable scattered_elements(Call<T>& call) {
  const Shape data = call.shape(0);
  call.require_shape(2, call.shape(1));
  const Tensor<Index> numbers = reshape(arange<Index>(0, data.numel()), data);
  return scattered(call, gather(numbers, call.axis(0), positions(call)).to_vector(), data.rank());
}

template <class T>
Operators<T> scattering() {
  return {
      {"ScatterND", 3, 3, "reduction", scattered_by_coordinates<T>},
      {"ScatterElements", 3, 3, "axis reduction", scattered_elements<T>},
  };
}

}  // namespace tinytensor::detail::onnx
