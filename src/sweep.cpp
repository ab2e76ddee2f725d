// The part of tinytensor::compiled that comes from custom/sweep/.
#include "tinytensor/custom/generate_kernel_test.ipp"

template void tinytensor::detail::sweeping::generate<void>(const UntypedOp&, bool, Maker,
                                                           const KernelTestOptions&);
