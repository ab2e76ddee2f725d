// Connectionist temporal classification. A block takes a sequence, and its threads share the
// states.
#include "launch.cuh"
#include "table.hpp"

namespace tinytensor::detail::gpu {
namespace {

/// This block's share of `count` sequences.
TINYTENSOR_DEVICE Steps of_block(Index count) { return {blockIdx.x, gridDim.x, count}; }

/// This thread's share of its block's `count` items.
TINYTENSOR_DEVICE Steps of_thread(Index count) { return {threadIdx.x, block_threads, count}; }

template <class T>
TINYTENSOR_DEVICE void sum_paths(const kernel::CtcBatch<T>& batch, double* paths, bool backwards,
                                 Index n) {
  for (Index step = 0; step < batch.frames_of(n); ++step) {
    for (const Index place : of_thread(batch.states_of(n))) {
      batch.extend(paths, backwards, n, step, place);
    }
    __syncthreads();
  }
}

// Logarithms in double need more registers than other kernels get.
template <class T>
TINYTENSOR_SIZED_KERNEL(true)
ctc_loss_kernel(const kernel::CtcLoss<T> job) {
  for (const Index n : of_block(job.batch.sequences)) {
    sum_paths(job.batch, job.from_start, false, n);
    if (threadIdx.x == 0) job.finish(n);
  }
}

template <class T>
TINYTENSOR_SIZED_KERNEL(true)
ctc_gradient_kernel(const kernel::CtcLossGradient<T> job) {
  for (const Index n : of_block(job.batch.sequences)) {
    sum_paths(job.batch, job.from_end, true, n);
    for (const Index frame : of_thread(job.batch.frames)) job.finish(n, frame);
  }
}

template <class T>
void run(Gpu& gpu, const kernel::CtcLoss<T>& job) {
  launch(gpu, job.batch.sequences * block_threads, ctc_loss_kernel<T>, job);
}

template <class T>
void run(Gpu& gpu, const kernel::CtcLossGradient<T>& job) {
  launch(gpu, job.batch.sequences * block_threads, ctc_gradient_kernel<T>, job);
}

}  // namespace

void run_family(Gpu& gpu, kernel::OneOf<kernel::Ctc> job) {
  job.visit([&](const auto& chosen) { run(gpu, chosen); });
}

}  // namespace tinytensor::detail::gpu
