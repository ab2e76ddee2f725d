// The reductions and the losses, for tinytensor::compiled.
#include "tinytensor/ops/extremes.ipp"
#include "tinytensor/ops/label_loss.ipp"
#include "tinytensor/ops/pointwise_loss.ipp"
#include "tinytensor/ops/probability_loss.ipp"
#include "tinytensor/ops/reduce.ipp"
#include "tinytensor/ops/statistics.ipp"
