// The optimizers' steps. One kernel reads a parameter, its gradient and its state, and writes them.
#include "lane.cuh"
#include "launch.cuh"
#include "table.hpp"

#include "tinytensor/backend/update.hpp"

namespace tinytensor::detail::gpu {
namespace {

template <class T, class Rule>
TINYTENSOR_KERNEL update_kernel(const kernel::Update<T, Rule> job, const Fault* fault) {
  if (fault->raised != 0) return;
  for (const Index i : grid_stride(job.count)) {
    Lane<T> parameter = job.value[i];
    std::array<Lane<T>, Rule::states> state;
    for (std::size_t k = 0; k < Rule::states; ++k) {
      state[k] = job.state[k] != nullptr ? job.state[k][i] : T{0};
    }
    job.rule(parameter, Lane<T>(job.grad[i]), state);
    job.value[i] = parameter.value;
    for (std::size_t k = 0; k < Rule::states; ++k) {
      if (job.state[k] != nullptr) job.state[k][i] = state[k].value;
    }
  }
}

template <class T, class Rule>
void update(Gpu& gpu, const kernel::Update<T, Rule>& job) {
  launch(gpu, job.count, update_kernel<T, Rule>, job, gpu.fault());
}

}  // namespace

void add_update_kernels(Table& table) {
  table.add<update<float, kernel::SgdRule<float>>, update<float, kernel::AdamRule<float>>>();
  table.add<update<double, kernel::SgdRule<double>>, update<double, kernel::AdamRule<double>>>();
}

}  // namespace tinytensor::detail::gpu
