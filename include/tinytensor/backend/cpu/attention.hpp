// Attention on the CPU, in memory that is linear in the length.
#pragma once

#include "tinytensor/backend/attention.hpp"
#include "tinytensor/backend/cpu/attention_decoding.hpp"
#include "tinytensor/backend/cpu/attention_forward.hpp"
#include "tinytensor/backend/cpu/attention_gradient.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

template <class T>
void run(const Attention<T>& job) {
  if (attention::is_decoding(job.operands)) return attention::Decoding<T>(job).run();
  attention::attend_in_strips(job);
}

template <class T>
void run(const AttentionGradient<T>& job) {
  const AttentionOperands<T>& operands = job.operands;
  if (!attention::is_decoding(operands)) return attention::differentiate_in_strips(job);
  // Decoding rounds its scores in another way than the gradient does, so it left no statistics.
  const Scratch<T> statistics(operands.batch.numel() * operands.queries *
                              statistics_per_query(Device::cpu(), operands.value_features));
  attention::attend_in_strips<T>({operands, {}, statistics.data()});
  AttentionGradient<T> complete = job;
  complete.statistics = statistics.data();
  attention::differentiate_in_strips(complete);
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
