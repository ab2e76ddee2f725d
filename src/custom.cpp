// The part of tinytensor::compiled that comes from custom/.
#include "tinytensor/custom/custom_op.ipp"
#include "tinytensor/custom/lifetime.ipp"
