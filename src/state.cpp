// The part of tinytensor::compiled that comes from state/.
#include "tinytensor/state/loading.ipp"
#include "tinytensor/state/state_dict.ipp"
