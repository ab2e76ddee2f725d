// The layers of the original transformer, their stacks, and the whole encoder and decoder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tinytensor/nn/activations.hpp"
#include "tinytensor/nn/attention.hpp"
#include "tinytensor/nn/containers.hpp"
#include "tinytensor/nn/normalization.hpp"

namespace tinytensor {
namespace nn {

/// The options of `TransformerEncoderLayer` and `TransformerDecoderLayer`.
struct TransformerLayerOptions {
  /// The width of the hidden layer in the feed-forward block.
  std::int64_t dim_feedforward = 2048;
  /// Applied to the attention weights, the hidden layer, and each block's result.
  double dropout = 0.1;
  /// "relu" or "gelu".
  std::string activation = "relu";
  /// That of every norm.
  double layer_norm_eps = 1e-5;
  /// Puts the batch before the length in the inputs and the output.
  bool batch_first = false;
  /// Normalises each block's input, and not the sum after it.
  bool norm_first = false;
  /// Whether the linear layers and the norms have biases.
  bool bias = true;
};

}  // namespace nn

namespace detail {

/// What a transformer layer was made with. It holds no string, so that the layer can be replaced in
/// a model that has copies.
struct TransformerSettings {
  TINYTENSOR_DEFINE_COLD TransformerSettings(const char* name, Index d_model, Index nhead,
                                             const nn::TransformerLayerOptions& options);
  [[nodiscard]] nn::TransformerLayerOptions options() const;

  Index width, heads, hidden;
  double dropout, eps;
  bool gelu, batch_first, norm_first, bias;
};

/// `count` layers that start with the weights of `layer`, and share nothing.
template <class Layer>
nn::ModuleList<Layer> independent_copies(const char* name, const Layer& layer, Index count);

}  // namespace detail

namespace nn {

/// Self-attention and then a feed-forward block, each with a residual connection and a norm.
template <Floating T = float>
class TransformerEncoderLayer : public Module<T> {
  template <class Layer>
  friend ModuleList<Layer> detail::independent_copies(const char*, const Layer&, std::int64_t);

  detail::TransformerSettings settings_;

 public:
  /// The masks are those of `MultiheadAttention`: true forbids, and numbers are added.
  struct Arguments {
    /// [length, length] or [batch * heads, length, length].
    AttentionMask<T> src_mask = {};
    /// [batch, length].
    AttentionMask<T> src_key_padding_mask = {};
    /// Forbids later positions. It needs no `src_mask`.
    bool is_causal = false;
  };

  /// `d_model` is the number of features, which `nhead` must divide.
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {});

  /// `src` and the result are [length, batch, d_model], [batch, length, d_model] with
  /// `batch_first`, or [length, d_model].
  Variable<T> operator()(const Variable<T>& src, const Arguments& arguments = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The attention.
  MultiheadAttention<T> self_attn;
  /// The feed-forward block's first layer.
  Linear<T> linear1;
  /// Follows the activation.
  Dropout<T> dropout;
  /// The feed-forward block's second layer.
  Linear<T> linear2;
  /// Those of the attention and of the feed-forward block.
  LayerNorm<T> norm1, norm2;
  /// Each follows one of the two blocks.
  Dropout<T> dropout1, dropout2;
};

/// Self-attention, attention to an encoder's output, and a feed-forward block.
template <Floating T = float>
class TransformerDecoderLayer : public Module<T> {
  template <class Layer>
  friend ModuleList<Layer> detail::independent_copies(const char*, const Layer&, std::int64_t);

  detail::TransformerSettings settings_;

 public:
  /// The masks are those of `MultiheadAttention`: true forbids, and numbers are added.
  struct Arguments {
    /// [length, length].
    AttentionMask<T> tgt_mask = {};
    /// [length, memory's length].
    AttentionMask<T> memory_mask = {};
    /// [batch, length].
    AttentionMask<T> tgt_key_padding_mask = {};
    /// [batch, memory's length].
    AttentionMask<T> memory_key_padding_mask = {};
    /// Forbids later positions of `tgt`. It needs no `tgt_mask`.
    bool tgt_is_causal = false;
    /// Forbids later positions of `memory`. It needs no `memory_mask`.
    bool memory_is_causal = false;
  };

  /// `d_model` is the number of features, which `nhead` must divide.
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {});

  /// The inputs are laid out as an encoder layer's, and the result has the shape of `tgt`.
  Variable<T> operator()(const Variable<T>& tgt, const Variable<T>& memory,
                         const Arguments& arguments = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The attention to `tgt` itself, and that to `memory`.
  MultiheadAttention<T> self_attn, multihead_attn;
  /// The feed-forward block's first layer.
  Linear<T> linear1;
  /// Follows the activation.
  Dropout<T> dropout;
  /// The feed-forward block's second layer.
  Linear<T> linear2;
  /// Those of the three blocks, in their order.
  LayerNorm<T> norm1, norm2, norm3;
  /// Each follows one of the three blocks.
  Dropout<T> dropout1, dropout2, dropout3;
};

/// A stack of encoder layers, and perhaps a last norm.
template <Floating T = float>
class TransformerEncoder : public Module<T> {
 public:
  /// What each layer gets.
  struct Arguments {
    /// Each layer's `src_mask`.
    AttentionMask<T> mask = {};
    /// [batch, length].
    AttentionMask<T> src_key_padding_mask = {};
    /// Forbids later positions. It needs no `mask`.
    bool is_causal = false;
  };

  /// As in PyTorch, every layer starts with the weights of `encoder_layer`, and shares none.
  TransformerEncoder(const TransformerEncoderLayer<T>& encoder_layer, std::int64_t num_layers);
  /// The same, with a norm after the last layer.
  TransformerEncoder(const TransformerEncoderLayer<T>& encoder_layer, std::int64_t num_layers,
                     const LayerNorm<T>& last_norm);

  /// Passes `src` through the layers and the norm.
  Variable<T> operator()(const Variable<T>& src, const Arguments& arguments = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The layers, in their order.
  ModuleList<TransformerEncoderLayer<T>> layers;
  /// Empty if none was given.
  std::optional<LayerNorm<T>> norm;
};

/// A stack of decoder layers, and perhaps a last norm.
template <Floating T = float>
class TransformerDecoder : public Module<T> {
 public:
  /// What each layer gets.
  using Arguments = typename TransformerDecoderLayer<T>::Arguments;

  /// As in PyTorch, every layer starts with the weights of `decoder_layer`, and shares none.
  TransformerDecoder(const TransformerDecoderLayer<T>& decoder_layer, std::int64_t num_layers);
  /// The same, with a norm after the last layer.
  TransformerDecoder(const TransformerDecoderLayer<T>& decoder_layer, std::int64_t num_layers,
                     const LayerNorm<T>& last_norm);

  /// Passes `tgt` through the layers, each of which attends to `memory`, and through the norm.
  Variable<T> operator()(const Variable<T>& tgt, const Variable<T>& memory,
                         const Arguments& arguments = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The layers, in their order.
  ModuleList<TransformerDecoderLayer<T>> layers;
  /// Empty if none was given.
  std::optional<LayerNorm<T>> norm;
};

/// The options of `Transformer`. From `dim_feedforward` on they are those of each layer.
struct TransformerOptions {
  /// The number of features.
  std::int64_t d_model = 512;
  /// The number of heads, which must divide `d_model`.
  std::int64_t nhead = 8;
  /// The depth of the encoder.
  std::int64_t num_encoder_layers = 6;
  /// The depth of the decoder.
  std::int64_t num_decoder_layers = 6;
  /// The width of the hidden layer in each feed-forward block.
  std::int64_t dim_feedforward = 2048;
  /// The chance of every dropout.
  double dropout = 0.1;
  /// "relu" or "gelu".
  std::string activation = "relu";
  /// That of every norm.
  double layer_norm_eps = 1e-5;
  /// Puts the batch before the length in the inputs and the output.
  bool batch_first = false;
  /// Normalises each block's input, and not the sum after it.
  bool norm_first = false;
  /// Whether the linear layers and the norms have biases.
  bool bias = true;
};

/// An encoder and a decoder, each with a last norm. It has no embeddings.
template <Floating T = float>
class Transformer : public Module<T> {
 public:
  /// Those of the encoder's and the decoder's layers.
  struct Arguments {
    /// For the encoder's attention.
    AttentionMask<T> src_mask = {};
    /// For the decoder's attention to `tgt`.
    AttentionMask<T> tgt_mask = {};
    /// For the decoder's attention to the encoder's output.
    AttentionMask<T> memory_mask = {};
    /// [batch, length of `src`], for the encoder.
    AttentionMask<T> src_key_padding_mask = {};
    /// [batch, length of `tgt`].
    AttentionMask<T> tgt_key_padding_mask = {};
    /// [batch, length of `src`], for the decoder.
    AttentionMask<T> memory_key_padding_mask = {};
    /// Forbids later positions in the encoder.
    bool src_is_causal = false;
    /// Forbids later positions of `tgt`.
    bool tgt_is_causal = false;
    /// Forbids later positions of the encoder's output.
    bool memory_is_causal = false;
  };

  /// Every matrix is drawn with `xavier_uniform_`.
  explicit Transformer(const TransformerOptions& options = {});

  /// Decodes `tgt` with the encoding of `src`. The result has the shape of `tgt`.
  Variable<T> operator()(const Variable<T>& src, const Variable<T>& tgt,
                         const Arguments& arguments = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// A [size, size] mask that forbids later positions: minus infinity above the diagonal.
  static Tensor<T> generate_square_subsequent_mask(std::int64_t size, Device device = {});

  /// Reads `src`.
  TransformerEncoder<T> encoder;
  /// Reads `tgt` and the encoder's output.
  TransformerDecoder<T> decoder;
};

}  // namespace nn
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/transformer.ipp"
#endif
