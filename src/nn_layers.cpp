// The part of tinytensor::compiled that comes from nn/: layers, and clipping.
#include "tinytensor/nn/attention.ipp"
#include "tinytensor/nn/clip.ipp"
#include "tinytensor/nn/convolution.ipp"
#include "tinytensor/nn/convolution_forms.ipp"
#include "tinytensor/nn/linear.ipp"
#include "tinytensor/nn/normalization.ipp"
#include "tinytensor/nn/recurrent.ipp"
#include "tinytensor/nn/shaping.ipp"

namespace tinytensor {

#define TINYTENSOR_INSTANTIATE(T, ...)                                                   \
  template class nn::Linear<T>;                                                          \
  template class nn::Embedding<T>;                                                       \
  template class nn::Conv1d<T>;                                                          \
  template class nn::Conv2d<T>;                                                          \
  template class nn::ConvTranspose2d<T>;                                                 \
  template class nn::Conv3d<T>;                                                          \
  template class nn::ConvTranspose1d<T>;                                                 \
  template class nn::ConvTranspose3d<T>;                                                 \
  template class nn::NormBase<T>;                                                        \
  template class nn::BatchNormBase<T>;                                                   \
  template class nn::LayerNorm<T>;                                                       \
  template class nn::GroupNorm<T>;                                                       \
  template class nn::RMSNorm<T>;                                                         \
  template class nn::Pad2dBase<T>;                                                       \
  template class nn::MultiheadAttention<T>;                                              \
  template class nn::RNNBase<T>;                                                         \
  template class nn::LSTM<T>;                                                            \
  template class nn::RNN<T>;                                                             \
  template class nn::GRU<T>;                                                             \
  template struct nn::AttentionMask<T>;                                                  \
  template Tensor<T> nn::utils::clip_grad_norm_(const std::vector<Variable<T>>&, double, \
                                                const ClipGradNormOptions&);             \
  template void nn::utils::clip_grad_value_(const std::vector<Variable<T>>&, double);
TINYTENSOR_ALL_FLOATING_TYPES(TINYTENSOR_INSTANTIATE)

}  // namespace tinytensor
