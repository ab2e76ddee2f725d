// The CPU kernels of tinytensor::compiled that no other file has.
#include "backend_kernels.hpp"

namespace tinytensor::detail::kernel {
template void compile_kernels<SourceFile::others>();
}  // namespace tinytensor::detail::kernel
