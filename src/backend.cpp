// The part of tinytensor::compiled that comes from backend/, apart from the kernels.
#include "tinytensor/backend/cpu/axis.ipp"
#include "tinytensor/backend/cpu/cores.ipp"
#include "tinytensor/backend/cpu/isa.ipp"
#include "tinytensor/backend/cpu/parallel.ipp"
#include "tinytensor/backend/cpu/strided_copy.ipp"
#include "tinytensor/backend/launch.ipp"
#include "tinytensor/backend/threads.ipp"
