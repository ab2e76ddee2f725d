// The part of tinytensor::compiled that comes from debug/.
#include "tinytensor/debug/divergence.ipp"
#include "tinytensor/debug/monitor.ipp"

namespace tinytensor::debug {

#define TINYTENSOR_ROW(T, ...) template class Monitor<T>;
TINYTENSOR_FLOATING_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW

}  // namespace tinytensor::debug
