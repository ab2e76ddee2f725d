// Subscripts, and writing in place, for tinytensor::compiled.
#include "tinytensor/ops/index_plan.ipp"
#include "tinytensor/ops/indexed.ipp"
#include "tinytensor/ops/nonzero.ipp"
#include "tinytensor/ops/update.ipp"
