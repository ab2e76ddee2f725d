// The CPU kernels of tinytensor::compiled that work element by element.
#include "backend_kernels.hpp"

namespace tinytensor::detail::kernel {
template void compile_kernels<SourceFile::maps>();
}  // namespace tinytensor::detail::kernel
