// Sorting, searching, scatters and the further views and reductions, for tinytensor::compiled.
#include "tinytensor/ops/diagonal.ipp"
#include "tinytensor/ops/neighbours.ipp"
#include "tinytensor/ops/rearrange.ipp"
#include "tinytensor/ops/reduction_forms.ipp"
#include "tinytensor/ops/scatter.ipp"
#include "tinytensor/ops/search.ipp"
#include "tinytensor/ops/sort.ipp"
