// Connectionist temporal classification on the CPU, where a thread takes whole sequences.
#pragma once

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/ctc.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

template <class T>
void sum_paths(const CtcBatch<T>& batch, double* paths, bool backwards, Index n) {
  for (Index step = 0; step < batch.frames_of(n); ++step) {
    for (Index place = 0; place < batch.states_of(n); ++place) {
      batch.extend(paths, backwards, n, step, place);
    }
  }
}

template <class T>
void run(const CtcLoss<T>& job) {
  const CtcBatch<T>& batch = job.batch;
  parallel_for(batch.sequences, 50 * batch.frames * batch.states, [&](Index begin, Index end) {
    for (Index n = begin; n < end; ++n) {
      sum_paths(batch, job.from_start, false, n);
      job.finish(n);
    }
  });
}

template <class T>
void run(const CtcLossGradient<T>& job) {
  const CtcBatch<T>& batch = job.batch;
  const Index cost = 50 * batch.frames * (batch.states + batch.classes);
  parallel_for(batch.sequences, cost, [&](Index begin, Index end) {
    for (Index n = begin; n < end; ++n) {
      sum_paths(batch, job.from_end, true, n);
      for (Index frame = 0; frame < batch.frames; ++frame) job.finish(n, frame);
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
