// The arithmetic of launches at sizes that no simulated tensor reaches, and the simulator's own
// rules.
#include "reduce.cuh"
#include "window.cuh"

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>

#include "expect.hpp"

namespace {

using namespace tinytensor::detail::gpu;
using tinytensor::Shape;
using tinytensor::detail::Index;

constexpr Index giga = Index{1} << 30U;
/// The largest grid on an H100.
constexpr unsigned most_blocks = 132 * 128;

void become(unsigned block, unsigned blocks, unsigned thread) {
  blockIdx = block;
  gridDim = blocks;
  threadIdx = thread;
}

void divisors() {
  constexpr Index most = std::numeric_limits<Index>::max();
  std::mt19937_64 random(0);
  const auto any_width = [&] { return static_cast<Index>(random() >> (1 + random() % 63)); };
  for (int trial = 0; trial < 20000; ++trial) {
    const Index power = Index{1} << (trial % 63);
    for (const Index value : {std::max<Index>(any_width(), 1), power, power + 1, most}) {
      const Divisor divisor(value);
      const Index multiple = any_width() / value * value;
      for (const Index number : {Index{0}, any_width(), multiple, std::max<Index>(multiple - 1, 0),
                                 2 * giga, 4 * giga, most}) {
        const auto [quotient, remainder] = divisor.divide(number);
        EXPECT(quotient == number / value && remainder == number % value);
      }
    }
  }
}

void grids() {
  EXPECT(grid_blocks(1, most_blocks) == 1 && grid_blocks(257, most_blocks) == 2);
  for (const Index count : {2 * giga, 4 * giga + 1, 1024 * giga + 7}) {
    EXPECT(grid_blocks(count, most_blocks) == most_blocks);
    // The thread that owns the last element reaches it, in as many steps as arithmetic says.
    const Index threads = Index{most_blocks} * block_threads;
    const Index owner = (count - 1) % threads;
    become(static_cast<unsigned>(owner / block_threads), most_blocks,
           static_cast<unsigned>(owner % block_threads));
    Index last = -1;
    Index steps = 0;
    for (const Index i : grid_stride(count)) {
      last = i;
      ++steps;
    }
    EXPECT(last == count - 1 && steps == (count - 1) / threads + 1);
  }
  become(0x7ffffffe, 0x7fffffff, 255);
  EXPECT(*grid_stride(1024 * giga) == 512 * giga - 257);
}

void walks() {
  // A [3, 2^16 + 1, 2^16] tensor, its transpose, and a broadcast column.
  const Index rows = 65537;
  const Index columns = 65536;
  const Walk<3> walk({Shape{3, rows, columns},
                      {Shape{rows * columns, columns, 1}, Shape{1, 3, 3 * rows}, Shape{0, 1, 0}}});
  EXPECT(walk.count() == 3 * rows * columns);
  for (const Index i : {2 * giga - 1, 2 * giga, 4 * giga, 8 * giga + 12345, walk.count() - 1}) {
    const Index row = i / columns % rows;
    const auto at = walk(i);
    EXPECT(at[0] == i && at[2] == row);
    EXPECT(at[1] == i / (rows * columns) + 3 * row + 3 * rows * (i % columns));
  }
  const PixelGrid pixels({rows, columns});
  const Pixel pixel = pixels.at(walk.count() - 2);
  EXPECT(pixel.image == 2 && pixel.row == rows - 1 && pixel.column == columns - 2);
  EXPECT(pixels.number(pixel) == walk.count() - 2);
}

void teams() {
  // Teams of 32 threads, so 8 to a block. The last task is alone in its block's round.
  const Index tasks = 8 * giga + 1;
  const Teams rows(tasks, 128);
  EXPECT(rows.size() == 32 && rows.threads() == 32 * tasks);
  for (const unsigned thread : {0U, 33U}) {
    become(giga % most_blocks, most_blocks, thread);
    Team last{};
    for (const Team team : rows) last = team;
    EXPECT(last.task == tasks - 1 && last.active == (thread == 0));
  }
  const ReducePlan plan({1, 16 * giga + 1, 1});
  EXPECT(plan.piece_length == 64 * 256 && plan.pieces == 16 * giga / (64 * 256) + 1);
  EXPECT(ReducePlan({4 * giga, 3, 5}).teams.threads() == 20 * giga);
}

// The rest are faulty on purpose, and must end the program.

void run_on_four_floats(void (*kernel)(float*)) {
  Gpu& gpu = Gpu::select(0);
  const Workspace<float> memory(gpu, 4);
  launch(gpu, block_threads, kernel, memory.data());
  gpu.synchronize();
}

void divergent_barrier(float* /*data*/) {
  if (threadIdx.x < 100) __syncthreads();
}

void shuffle_after_exit(float* data) {
  if (threadIdx.x != 5) from_partner(*data, 1);
}

void read_past_the_end(float* data) { data[0] = data[threadIdx.x % 5]; }

void shared_overflow(float* data) {
  TINYTENSOR_SHARED(float, values, block_threads - 1);
  values[threadIdx.x] = *data;
}

void host_read() {
  Gpu& gpu = Gpu::select(0);
  const Workspace<float> memory(gpu, 4);
  gpu.synchronize();
  std::cout << *memory.data();
}

void fresh_memory() {
  run_on_four_floats([](float* data) {
    TINYTENSOR_SHARED(float, value, 1);
    if (!std::isnan(data[3]) || !std::isnan(*value)) std::abort();
  });
}

}  // namespace

int main(int argc, char** argv) {
  return expect::run({{"divisors", divisors},
                      {"grids", grids},
                      {"walks", walks},
                      {"teams", teams},
                      {"fresh_memory", fresh_memory},
                      {"divergent_barrier", [] { run_on_four_floats(divergent_barrier); }},
                      {"shuffle_after_exit", [] { run_on_four_floats(shuffle_after_exit); }},
                      {"read_past_the_end", [] { run_on_four_floats(read_past_the_end); }},
                      {"shared_overflow", [] { run_on_four_floats(shared_overflow); }},
                      {"host_read", host_read}},
                     argc, argv);
}
