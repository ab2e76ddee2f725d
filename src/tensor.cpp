// The part of tinytensor::compiled that comes from tensor/.
#include "tinytensor/tensor/tensor.ipp"
#include "tinytensor/tensor/factories.ipp"
#include "tinytensor/tensor/print.ipp"
#include "tinytensor/tensor/random.ipp"
#include "tinytensor/tensor/raw_tensor.ipp"

namespace tinytensor {

#define INSTANTIATE_FILL(T, ...) template Tensor<T> detail::fill<T>(Tensor<T>, T);
TINYTENSOR_ELEMENT_TYPES(INSTANTIATE_FILL)

#define INSTANTIATE_RANDOM(T, ...)                      \
  template Tensor<T> rand<T>(const Shape&, Generator&); \
  template Tensor<T> randn<T>(const Shape&, Generator&);
TINYTENSOR_ALL_FLOATING_TYPES(INSTANTIATE_RANDOM)

}  // namespace tinytensor
