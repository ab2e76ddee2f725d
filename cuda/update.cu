// The optimizers' steps. One kernel reads many parameters, with their gradients and state, and
// writes them. A launch costs as much as a small parameter's step, so each takes as many parameters
// as its 4 KiB of arguments can describe.
#include "lane.cuh"
#include "launch.cuh"
#include "table.hpp"

namespace tinytensor::detail::gpu {
namespace {

/// A block steps one chunk of one parameter at a time.
constexpr Index chunk_length = Index{4} * block_threads;

template <class Item>
struct Batch {
  static constexpr int capacity = 4000 / (sizeof(Item) + sizeof(Index));

  Item items[capacity];
  /// The number of chunks in the items before each.
  Index first_chunk[capacity];
  Index chunks = 0;
  int count = 0;

  void add(const Item& item) {
    items[count] = item;
    first_chunk[count++] = chunks;
    chunks += ceil_div(item.count, chunk_length);
  }

  [[nodiscard]] TINYTENSOR_DEVICE int owner_of(Index chunk) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      low = first_chunk[middle] <= chunk ? middle : low;
      high = low == middle ? high : middle;
    }
    return low;
  }
};

template <class T, class Rule, class Item>
TINYTENSOR_SIZED_KERNEL(sizeof(T) > 4)
update_kernel(const Batch<Item> batch, const Fault* fault) {
  if (fault->raised != 0) return;
  for (const Index chunk : Steps{blockIdx.x, gridDim.x, batch.chunks}) {
    const int owner = batch.owner_of(chunk);
    const Item item = batch.items[owner];
    const Index first = (chunk - batch.first_chunk[owner]) * chunk_length;
    for (const Index i :
         Steps{first + threadIdx.x, block_threads, least(first + chunk_length, item.count)}) {
      Lane<T> parameter = item.value[i];
      std::array<Lane<T>, Rule::states> state;
      for (std::size_t k = 0; k < Rule::states; ++k) {
        state[k] = item.state[k] != nullptr ? item.state[k][i] : T{0};
      }
      item.rule(parameter, Lane<T>(item.grad[i]), state);
      item.value[i] = parameter.value;
      for (std::size_t k = 0; k < Rule::states; ++k) {
        if (item.state[k] != nullptr) item.state[k][i] = state[k].value;
      }
    }
  }
}

template <class T, class Rule>
void run(Gpu& gpu, const kernel::Update<T, Rule>& job) {
  using Item = typename kernel::Update<T, Rule>::Item;
  for (std::size_t next = 0; next < job.items.size();) {
    Batch<Item> batch{};
    while (next < job.items.size() && batch.count < batch.capacity) batch.add(job.items[next++]);
    launch(gpu, batch.chunks * block_threads, update_kernel<T, Rule, Item>, batch, gpu.fault());
  }
}

}  // namespace

void run_family(Gpu& gpu, kernel::OneOf<kernel::Updates> job) {
  job.visit([&](const auto& chosen) { run(gpu, chosen); });
}

}  // namespace tinytensor::detail::gpu
