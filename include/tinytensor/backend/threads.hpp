// How many threads the CPU kernels use.
#pragma once

namespace tinytensor {

/// Sets how many threads CPU kernels use. The default is OMP_NUM_THREADS, or else one for each
/// core that the process may use, given its affinity and its cgroups' quotas.
void set_num_threads(int count);

/// How many threads the kernels use.
int get_num_threads();

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/backend/threads.ipp"
#endif
