// The part of tinytensor::compiled that comes from core/.
#include "tinytensor/core/spelling.ipp"
