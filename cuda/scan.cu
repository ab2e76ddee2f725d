// Running sums and products, sorting and searching.
#include "copy.hpp"
#include "lane.cuh"
#include "reduce.cuh"
#include "sort.hpp"
#include "table.hpp"

#include <cstdint>
#include <type_traits>
#include <utility>

namespace tinytensor::detail::gpu {
namespace {

// A team takes a piece of a line, and each member sums one stretch of that. With `totals`, the
// kernel only writes what each piece adds up to. Otherwise a member adds up what lies before its
// stretch, from the running totals of the `pieces` if there are several, and goes over it again.
template <class T, class Sum>
TINYTENSOR_KERNEL running_sum_kernel(const ReducePlan plan, Index stretch, const T* in, T* out,
                                     Sum* totals, const Sum* pieces) {
  TINYTENSOR_SHARED(Sum, stretches, block_threads);
  for (const Team team : plan.teams) {
    const ReducePlan::Piece piece = plan.piece(team.task);
    const Index first = piece.first + team.member * stretch;
    const Steps own{first, 1, team.active ? least(first + stretch, piece.last) : 0};
    Sum own_sum = 0;
    for (const Index i : own) own_sum += static_cast<Sum>(in[plan.offset(piece, i)]);
    stretches[threadIdx.x] = own_sum;
    __syncthreads();
    Sum sum = pieces != nullptr && piece.first > 0 ? pieces[team.task - plan.extent.inner] : 0;
    for (int back = team.member; back > 0; --back) {
      sum += stretches[threadIdx.x - back * team.spacing];
    }
    __syncthreads();
    if (totals != nullptr) {
      if (team.active && team.member + 1 == team.size) totals[team.task] = sum + own_sum;
      continue;
    }
    for (const Index i : own) {
      sum += static_cast<Sum>(in[plan.offset(piece, i)]);
      out[plan.offset(piece, i)] = static_cast<T>(sum);
    }
  }
}

/// `out` may be `in`.
template <class Sum, class T>
void add_up(Gpu& gpu, const kernel::Extent& extent, const T* in, T* out) {
  const ReducePlan plan(extent);
  const Index stretch = ceil_div(std::min(extent.count, plan.piece_length), plan.teams.size());
  const Workspace<Sum> pieces(gpu, plan.results_to_store());
  const auto pass = [&](Sum* totals, const Sum* before) {
    launch(gpu, plan.teams.threads(), running_sum_kernel<T, Sum>, plan, stretch, in, out, totals,
           before);
  };
  if (pieces.data() != nullptr) {
    pass(pieces.data(), nullptr);
    add_up<Sum, Sum>(gpu, plan.results(), pieces.data(), pieces.data());
  }
  pass(nullptr, pieces.data());
}

// Floats add up in double, and integers wrap around, as on the CPU.
template <class T>
void run(Gpu& gpu, const kernel::RunningSum<T>& job) {
  add_up<std::conditional_t<Floating<T>, double, std::uint64_t>>(gpu, job.extent, job.in, job.out);
}

// One thread takes a whole line. Cut into stretches as a sum is, a product could overflow in one
// of them though no result does: behind a zero, that would give NaN.
template <class Job>
TINYTENSOR_KERNEL line_kernel(const Job job) {
  for (const Index line : grid_stride(job.extent.outer * job.extent.inner)) job.run_line(line);
}

template <class T>
void run(Gpu& gpu, const kernel::RunningProduct<T>& job) {
  launch(gpu, job.extent.outer * job.extent.inner, line_kernel<kernel::RunningProduct<T>>, job);
}

template <class T>
void run(Gpu& gpu, const kernel::RunningProductGradient<T>& job) {
  launch(gpu, job.extent.outer * job.extent.inner, line_kernel<kernel::RunningProductGradient<T>>,
         job);
}

// A merge sort of each line's positions, in which runs of 1, 2, 4, ... merge in pairs. No thread
// waits for another: an entry's place in the merged run is its place in its own, plus the number in
// the other that come before it, found by bisection. Only a run's first `kept` entries are kept.
// The first round has no `from`, since each position is then its own run.
template <class T>
TINYTENSOR_KERNEL merge_kernel(const kernel::TopPositions<T> job, const Divisor by_inner,
                               const Divisor by_count, Index run, const Index* from, Index* to) {
  const Index count = job.extent.count;
  const Index inner = job.extent.inner;
  for (const Index i : grid_stride(job.extent.outer * count * inner)) {
    const Index place = by_count.divide(by_inner.divide(i).quotient).remainder;
    const Index start = i - place * inner;
    const Index rank = place & (run - 1);
    if (rank >= job.kept) continue;
    const auto entry = [&](Index at) { return from == nullptr ? at : from[start + at * inner]; };
    const auto above = [](Lane<T> a, Lane<T> b) {
      return a.value > b.value || (isnan(a).holds && !isnan(b).holds);
    };
    const Index position = entry(place);
    const T value = job.in[start + position * inner];

    const Index other = (place - rank) ^ run;
    Index low = other;
    for (Index high = least(other + least(run, job.kept), count); low < high;) {
      const Index middle = low + (high - low) / 2;
      const Index rival = entry(middle);
      const T rival_value = job.in[start + rival * inner];
      const bool before = above(rival_value, value)   ? job.largest
                          : above(value, rival_value) ? !job.largest
                                                      : rival < position;
      low = before ? middle + 1 : low;
      high = before ? high : middle;
    }
    const Index merged_rank = rank + low - other;
    if (merged_rank < job.kept) to[start + ((other & ~run) + merged_rank) * inner] = position;
  }
}

template <class T>
void run(Gpu& gpu, const kernel::TopPositions<T>& job) {
  const auto [outer, count, inner] = job.extent;
  const Index elements = outer * count * inner;
  if (elements == 0) return;
  const Workspace<Index> memory(gpu, 2 * elements);
  Index* sorted = memory.data();
  Index* spare = sorted + elements;
  for (Index run = 1; run == 1 || run < count; run *= 2, std::swap(sorted, spare)) {
    launch(gpu, elements, merge_kernel<T>, job, Divisor(inner), Divisor(count), run,
           run == 1 ? nullptr : sorted, spare);
  }
  const Index row = job.kept * inner;
  copy_strided(gpu, {outer, row}, job.out, {row, 1}, sorted, {count * inner, 1});
}

template <class T>
void run(Gpu& gpu, const kernel::SortedPositions<T>& job) {
  run(gpu, kernel::TopPositions<T>{job.out, job.in, job.extent, job.extent.count, job.descending});
}

template <class T>
void run(Gpu& gpu, const kernel::RunningBest<T>& job) {
  launch(gpu, job.extent.outer * job.extent.inner, line_kernel<kernel::RunningBest<T>>, job);
}

template <class T>
void run(Gpu& gpu, const kernel::Bisect<T>& job) {
  launch(gpu, job.extent.outer * job.extent.inner, line_kernel<kernel::Bisect<T>>, job);
}

}  // namespace

void sort_positions(Gpu& gpu, Index lines, Index count, const Index* keys, Index* positions) {
  run(gpu, kernel::TopPositions<Index>{positions, keys, {lines, count, 1}, count, false});
}

void run_family(Gpu& gpu, kernel::OneOf<kernel::Scans> job) {
  job.visit([&](const auto& chosen) { run(gpu, chosen); });
}

}  // namespace tinytensor::detail::gpu
