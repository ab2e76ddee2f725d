// Gather and scatter.
#include "lane.cuh"
#include "launch.cuh"
#include "sort.hpp"
#include "table.hpp"

#include <cstdint>

namespace tinytensor::detail::gpu {
namespace {

// The operands of an IndexWalk's loop.
constexpr std::size_t in_values = 0;
constexpr std::size_t in_index = 1;
constexpr std::size_t in_table = 2;

template <class T>
TINYTENSOR_KERNEL gather_kernel(const Walk<3> walk, const IndexGuard guard, const Index* index,
                                Index stride, T* values, const T* table) {
  for (const Index i : grid_stride(walk.count())) {
    const auto at = walk(i);
    const Index position = index[at[in_index]];
    values[at[in_values]] =
        in_range(guard, position) ? table[at[in_table] + position * stride] : T{};
  }
}

template <class T>
void run(Gpu& gpu, const kernel::Gather<T>& job) {
  const kernel::IndexWalk& walk = job.walk;
  launch(gpu, walk.count, gather_kernel<T>, Walk<3>(walk.loop),
         gpu.guard(walk.op, walk.dim, walk.dim_size), walk.index, walk.dim_stride, job.values,
         job.table);
}

// Several values may meet at one entry. Atomics would combine them in another order on each run,
// so instead each entry has one owner. A line is the indices that differ only along the indexed
// dimension. Sorting it brings equal indices together, and the first of each run combines them.
struct ScatterPlan {
  Walk<3> along;
  Walk<3> lines;
  /// Where the index is broadcast, as over an embedding's features, one sorted line serves many.
  Walk<3> columns;
  Divisor by_columns;
  Divisor by_length;

  explicit ScatterPlan(const kernel::IndexWalk& walk) {
    for (std::size_t d = 0; d < walk.loop.rank(); ++d) {
      const auto& steps = walk.loop.steps(d);
      Walk<3>& part = steps[in_table] == 0 ? along : steps[in_index] == 0 ? columns : lines;
      part.add_dimension(walk.loop.size(d), steps);
    }
    by_columns = Divisor(columns.count());
    by_length = Divisor(along.count());
  }

  [[nodiscard]] TINYTENSOR_INLINE Index keys() const { return lines.count() * along.count(); }
};

TINYTENSOR_KERNEL dense_keys_kernel(const ScatterPlan plan, const Index* index, Index* keys) {
  for (const Index i : grid_stride(plan.keys())) {
    const auto [line, place] = plan.by_length.divide(i);
    keys[i] = index[plan.lines(line)[in_index] + plan.along(place)[in_index]];
  }
}

template <class T, class Combine>
TINYTENSOR_KERNEL scatter_kernel(const ScatterPlan plan, const IndexGuard guard, const Index* keys,
                                 const Index* order, Index stride, const T* values, T* table) {
  const Index length = plan.along.count();
  for (const Index i : grid_stride(plan.keys() * plan.columns.count())) {
    const auto [entry, column] = plan.by_columns.divide(i);
    const auto [line, rank] = plan.by_length.divide(entry);
    const Index* const line_keys = keys + line * length;
    const Index* const sorted = order + line * length;
    const Index key = line_keys[sorted[rank]];
    if ((rank > 0 && line_keys[sorted[rank - 1]] == key) || !in_range(guard, key)) continue;

    const auto in_line = plan.lines(line);
    const auto in_column = plan.columns(column);
    const T* const terms = values + in_line[in_values] + in_column[in_values];
    T* const target = table + in_line[in_table] + in_column[in_table] + key * stride;
    Lane<T> total = *target;
    for (Index next = rank; next < length && line_keys[sorted[next]] == key; ++next) {
      total = Combine{}(total, Lane<T>(terms[plan.along(sorted[next])[in_values]]));
    }
    *target = total.value;
  }
}

template <class T, class Combine>
void run(Gpu& gpu, const kernel::Scatter<T, Combine>& job) {
  const kernel::IndexWalk& walk = job.walk;
  if (walk.count == 0) return;
  const ScatterPlan plan(walk);
  const Workspace<Index> keys(gpu, plan.keys());
  const Workspace<Index> order(gpu, plan.keys());
  launch(gpu, plan.keys(), dense_keys_kernel, plan, walk.index, keys.data());
  sort_positions(gpu, plan.lines.count(), plan.along.count(), keys.data(), order.data());
  launch(gpu, walk.count, scatter_kernel<T, Combine>, plan,
         gpu.guard(walk.op, walk.dim, walk.dim_size), keys.data(), order.data(), walk.dim_stride,
         job.values, job.table);
}

}  // namespace

void run_family(Gpu& gpu, kernel::OneOf<kernel::Indexing> job) {
  job.visit([&](const auto& chosen) { run(gpu, chosen); });
}

}  // namespace tinytensor::detail::gpu
