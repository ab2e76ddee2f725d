// The CPU kernels of tinytensor::compiled for matrix products, convolution and attention.
#include "backend_kernels.hpp"

namespace tinytensor::detail::kernel {
template void compile_kernels<SourceFile::products>();
}  // namespace tinytensor::detail::kernel
