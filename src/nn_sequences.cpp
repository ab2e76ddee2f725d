// The part of tinytensor::compiled that comes from nn/: recurrent cells and transformers.
#include "tinytensor/nn/cells.ipp"
#include "tinytensor/nn/transformer.ipp"

namespace tinytensor::nn {

#define TINYTENSOR_INSTANTIATE(T, ...)       \
  template class RNNCellBase<T>;             \
  template class RNNCell<T>;                 \
  template class GRUCell<T>;                 \
  template class LSTMCell<T>;                \
  template class TransformerEncoderLayer<T>; \
  template class TransformerDecoderLayer<T>; \
  template class TransformerEncoder<T>;      \
  template class TransformerDecoder<T>;      \
  template class Transformer<T>;
TINYTENSOR_ALL_FLOATING_TYPES(TINYTENSOR_INSTANTIATE)

}  // namespace tinytensor::nn
