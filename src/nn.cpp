// The part of tinytensor::compiled that comes from nn/: modules and containers.
#include "tinytensor/nn/containers.ipp"
#include "tinytensor/nn/init.ipp"
#include "tinytensor/nn/module.ipp"
#include "tinytensor/nn/module_handle.ipp"
#include "tinytensor/nn/registry.ipp"
#include "tinytensor/nn/summary.ipp"
#include "tinytensor/nn/traversal.ipp"

namespace tinytensor {

#define TINYTENSOR_INSTANTIATE(T, ...)                                                            \
  template class nn::Module<T>;                                                                   \
  template detail::List<detail::Submodule> detail::submodules(const nn::Module<T>&, bool);        \
  template class nn::Sequential<T>;                                                               \
  template Tensor<T> detail::default_weights<T>(const Shape&, Index);                             \
  template void nn::init::constant_(const Variable<T>&, double);                                  \
  template void nn::init::uniform_(const Variable<T>&, double, double);                           \
  template void nn::init::trunc_normal_(const Variable<T>&, const nn::init::TruncNormalOptions&); \
  template void nn::init::orthogonal_(const Variable<T>&, double);                                \
  template void nn::init::eye_(const Variable<T>&);                                               \
  template void nn::init::dirac_(const Variable<T>&, std::int64_t);                               \
  template void nn::init::normal_(const Variable<T>&, double, double);
TINYTENSOR_ALL_FLOATING_TYPES(TINYTENSOR_INSTANTIATE)

}  // namespace tinytensor
