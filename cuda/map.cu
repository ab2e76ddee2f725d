// Element-wise kernels, made from the same formulas as the CPU's.
//
// Memory sets their speed, so there is one plain loop for all layouts: a thread finds its packet in
// each operand, computes, and stores.
#include "lane.cuh"
#include "packet.cuh"
#include "table.hpp"

#include <cstdint>
#include <utility>

namespace tinytensor::detail::gpu {
namespace {

template <std::size_t Inputs>
struct MapPlan {
  struct Input {
    const void* data;
    bool is_bool;
    /// Whether it is broadcast along rows, so that one element stands for a whole packet.
    bool repeats;
  };

  /// Over the output and then the inputs.
  Walk<Inputs + 1> walk;
  void* out;
  bool out_is_bool;
  std::array<Input, Inputs> inputs;
  bool is_wide;

  /// Packets have `width` elements if every operand allows it, and otherwise one.
  [[gnu::noinline]] MapPlan(const kernel::MapData& data, std::size_t element_bytes, int width)
      : out(data.out), out_is_bool(data.out_is_bool) {
    std::array<Shape, Inputs + 1> strides{data.out_strides};
    for (std::size_t k = 0; k < Inputs; ++k) strides[k + 1] = data.inputs[k].strides;
    const StridedLoop<Inputs + 1> loop(data.shape, strides);
    is_wide = divides_into_packets(loop, 0, out, out_is_bool ? 1 : element_bytes, width);
    for (std::size_t k = 0; k < Inputs; ++k) {
      const kernel::MapInput& input = data.inputs[k];
      inputs[k] = {input.data, input.is_bool, is_wide && loop.steps(0)[k + 1] == 0};
      const std::size_t bytes = input.is_bool ? 1 : element_bytes;
      is_wide = is_wide &&
                (inputs[k].repeats || divides_into_packets(loop, k + 1, input.data, bytes, width));
    }
    walk = Walk<Inputs + 1>(loop, is_wide ? width : 1);
  }
};

template <class T, int Width, class Stored>
TINYTENSOR_DEVICE Packet<T, Width> read_as(const Stored* from, bool repeats) {
  if (Width == 1 || repeats) return Packet<T, Width>::of([one = *from](int) { return T(one); });
  const auto stored = Packet<Stored, Width>::load(from);
  return Packet<T, Width>::of([&](int i) { return T(stored[i]); });
}

template <class T, int Width, class Input>
TINYTENSOR_DEVICE Packet<T, Width> read(const Input& input, Index offset) {
  return input.is_bool
             ? read_as<T, Width>(static_cast<const bool*>(input.data) + offset, input.repeats)
             : read_as<T, Width>(static_cast<const T*>(input.data) + offset, input.repeats);
}

template <class T, int Width, class Function, std::size_t... K>
TINYTENSOR_KERNEL map_kernel(const Function function, const MapPlan<sizeof...(K)> plan) {
  for (const Index packet : grid_stride(plan.walk.count())) {
    const auto at = plan.walk(packet);
    const Packet<T, Width> inputs[] = {read<T, Width>(plan.inputs[K], at[K + 1])...};
    const auto results = Packet<T, Width>::of(
        [&](int i) { return Lane<T>(function(Lane<T>(inputs[K][i])...)).value; });
    if (plan.out_is_bool) {
      const auto truths = Packet<bool, Width>::of([&](int i) { return results[i] != 0; });
      truths.store(static_cast<bool*>(plan.out) + packet * Width);
    } else {
      results.store(static_cast<T*>(plan.out) + packet * Width);
    }
  }
}

template <class T, class Function, std::size_t... K>
void map(Gpu& gpu, const kernel::Map<T, Function, sizeof...(K)>& job,
         std::index_sequence<K...> /*inputs*/) {
  const MapPlan<sizeof...(K)> plan(job.data, sizeof(T), wide<T>);
  launch(gpu, plan.walk.count(),
         plan.is_wide ? map_kernel<T, wide<T>, Function, K...> : map_kernel<T, 1, Function, K...>,
         job.function, plan);
}

template <class T, class Function, std::size_t Inputs>
void run(Gpu& gpu, const kernel::Map<T, Function, Inputs>& job) {
  map(gpu, job, std::make_index_sequence<Inputs>{});
}

}  // namespace

void run_family(Gpu& gpu, kernel::OneOf<kernel::Maps> job) {
  job.visit([&](const auto& chosen) { run(gpu, chosen); });
}

}  // namespace tinytensor::detail::gpu
