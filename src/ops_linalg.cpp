// Einsum, norms, linear algebra and Fourier transforms, for tinytensor::compiled.
#include "tinytensor/ops/einsum.ipp"
#include "tinytensor/ops/factorizations.ipp"
#include "tinytensor/ops/fft.ipp"
#include "tinytensor/ops/solve.ipp"
#include "tinytensor/ops/vector_norm.ipp"
