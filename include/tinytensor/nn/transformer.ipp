// Defines what transformer.hpp declares.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <typeinfo>
#include <vector>

#include "tinytensor/nn/init.hpp"
#include "tinytensor/nn/registry.hpp"
#include "tinytensor/nn/transformer.hpp"

namespace tinytensor {
namespace detail {

TransformerSettings::TransformerSettings(const char* name, Index d_model, Index nhead,
                                         const nn::TransformerLayerOptions& options)
    : width(d_model),
      heads(nhead),
      hidden(options.dim_feedforward),
      dropout(options.dropout),
      eps(options.layer_norm_eps),
      gelu(options.activation == "gelu"),
      batch_first(options.batch_first),
      norm_first(options.norm_first),
      bias(options.bias) {
  check(gelu || options.activation == "relu", name, ": activation is \"", options.activation,
        R"(", not "relu" or "gelu")");
}

TINYTENSOR_DEFINE_COLD nn::TransformerLayerOptions TransformerSettings::options() const {
  return {hidden, dropout, gelu ? "gelu" : "relu", eps, batch_first, norm_first, bias};
}

template <class T>
nn::MultiheadAttention<T> attention_for(const TransformerSettings& layer) {
  return {layer.width,
          layer.heads,
          {.dropout = layer.dropout, .bias = layer.bias, .batch_first = layer.batch_first}};
}

template <class T>
nn::LayerNorm<T> norm_for(const TransformerSettings& layer) {
  return nn::LayerNorm<T>(layer.width, {.eps = layer.eps, .bias = layer.bias});
}

/// `x + block(x)`, with the norm before the block or after the sum.
template <class T, class Block>
Variable<T> residual(const Variable<T>& x, const TransformerSettings& layer,
                     const nn::LayerNorm<T>& norm, const nn::Dropout<T>& drop, const Block& block) {
  return layer.norm_first ? x + drop(block(norm(x))) : norm(x + drop(block(x)));
}

template <class T>
Variable<T> attend(const nn::MultiheadAttention<T>& attention, const Variable<T>& x,
                   const Variable<T>& memory, const nn::AttentionMask<T>& mask,
                   const nn::AttentionMask<T>& padding, bool is_causal) {
  return attention(x, memory, memory,
                   {.key_padding_mask = padding,
                    .need_weights = false,
                    .attn_mask = mask,
                    .is_causal = is_causal})
      .output;
}

template <class Layer, class T>
Variable<T> feed_forward(const Layer& layer, const TransformerSettings& settings,
                         const Variable<T>& x) {
  const Variable<T> hidden = layer.linear1(x);
  return layer.linear2(layer.dropout(settings.gelu ? gelu(hidden) : relu(hidden)));
}

/// Gives `copy` and its submodules the modes of those of `layer`. A copy is built anew from the
/// settings, so this throws if `layer` has what they do not say.
template <class T>
void match_submodules(const char* name, const ModuleState& layer, ModuleState& copy) {
  check(!layer.hooks, name, ": a layer with hooks cannot be copied; register them on each copy");
  copy.training = layer.training;
  for (std::size_t i = 0; i < layer.slots.size(); ++i) {
    const ModuleSlot& slot = *layer.slots[i];
    if (!slot.child) continue;
    // A Linear has no settings but its parameters.
    check(!slot.child_was_replaced || *slot.type == typeid(nn::Linear<T>), name, ": a layer whose ",
          slot.name, " was replaced cannot be copied; replace that of each copy afterwards");
    match_submodules<T>(name, *slot.child, *copy.slots[i]->child);
  }
}

template <class Layer>
nn::ModuleList<Layer> independent_copies(const char* name, const Layer& layer, Index count) {
  check(count >= 0, name, ": num_layers ", count, " is negative");
  check(typeid(layer) == typeid(Layer), name,
        ": a layer of a derived class cannot be copied; stack those in a ModuleList");
  const TransformerSettings& settings = layer.settings_;
  const auto originals = layer.parameters();
  nn::ModuleList<Layer> copies;
  for (Index i = 0; i < count; ++i) {
    const Layer copy(settings.width, settings.heads, settings.options());
    match_submodules<typename Layer::value_type>(name, state_of(layer), state_of(copy));
    copy.to(originals[0].device());
    copy.load_state_dict(layer.state_dict());
    const auto parameters = copy.parameters();
    check(parameters.size() == originals.size(), name,
          ": a layer with tied weights cannot be copied; tie those of each copy afterwards");
    for (std::size_t k = 0; k < parameters.size(); ++k) {
      parameters[k].requires_grad_(originals[k].requires_grad());
    }
    copies.push_back(copy);
  }
  return copies;
}

/// `x` through the norm of a stack, if it has one.
template <class T>
Variable<T> through_last_norm(const char* name, const nn::Module<T>& stack,
                              const std::optional<nn::LayerNorm<T>>& norm, const Variable<T>& x) {
  // The module cannot see that an optional is filled or emptied.
  const ModuleState* registered = nullptr;
  for (const Shared<ModuleSlot>& slot : state_of(stack).slots) {
    if (slot->name == "norm") registered = slot->child.get();
  }
  check(registered == (norm ? &state_of(*norm) : nullptr), name,
        ": norm was added or removed, which parameters() does not know; pass it to the ",
        "constructor, or replace it with *norm = other");
  return norm ? (*norm)(x) : x;
}

/// The encoder or the decoder of a `Transformer`.
template <class Stack, class Layer>
Stack stack_for(const nn::TransformerOptions& all, Index count) {
  const Layer layer(all.d_model, all.nhead,
                    {all.dim_feedforward, all.dropout, all.activation, all.layer_norm_eps,
                     all.batch_first, all.norm_first, all.bias});
  using Norm = nn::LayerNorm<typename Layer::value_type>;
  return {layer, count, Norm(all.d_model, {.eps = all.layer_norm_eps, .bias = all.bias})};
}

}  // namespace detail

namespace nn {

template <Floating T>
TransformerEncoderLayer<T>::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                    const TransformerLayerOptions& options)
    : settings_("TransformerEncoderLayer", d_model, nhead, options),
      self_attn(this->register_module("self_attn", detail::attention_for<T>(settings_))),
      linear1(
          this->register_module("linear1", Linear<T>(d_model, settings_.hidden, {options.bias}))),
      dropout(this->register_module("dropout", Dropout<T>(options.dropout))),
      linear2(
          this->register_module("linear2", Linear<T>(settings_.hidden, d_model, {options.bias}))),
      norm1(this->register_module("norm1", detail::norm_for<T>(settings_))),
      norm2(this->register_module("norm2", detail::norm_for<T>(settings_))),
      dropout1(this->register_module("dropout1", Dropout<T>(options.dropout))),
      dropout2(this->register_module("dropout2", Dropout<T>(options.dropout))) {}

template <Floating T>
Variable<T> TransformerEncoderLayer<T>::operator()(const Variable<T>& src,
                                                   const Arguments& arguments) const {
  return this->with_hooks(src, [&](Variable<T> x) {
    x = detail::residual(x, settings_, norm1, dropout1, [&](const Variable<T>& in) {
      return detail::attend(self_attn, in, in, arguments.src_mask, arguments.src_key_padding_mask,
                            arguments.is_causal);
    });
    return detail::residual(x, settings_, norm2, dropout2, [&](const Variable<T>& in) {
      return detail::feed_forward(*this, settings_, in);
    });
  });
}

template <Floating T>
TransformerDecoderLayer<T>::TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                    const TransformerLayerOptions& options)
    : settings_("TransformerDecoderLayer", d_model, nhead, options),
      self_attn(this->register_module("self_attn", detail::attention_for<T>(settings_))),
      multihead_attn(this->register_module("multihead_attn", detail::attention_for<T>(settings_))),
      linear1(
          this->register_module("linear1", Linear<T>(d_model, settings_.hidden, {options.bias}))),
      dropout(this->register_module("dropout", Dropout<T>(options.dropout))),
      linear2(
          this->register_module("linear2", Linear<T>(settings_.hidden, d_model, {options.bias}))),
      norm1(this->register_module("norm1", detail::norm_for<T>(settings_))),
      norm2(this->register_module("norm2", detail::norm_for<T>(settings_))),
      norm3(this->register_module("norm3", detail::norm_for<T>(settings_))),
      dropout1(this->register_module("dropout1", Dropout<T>(options.dropout))),
      dropout2(this->register_module("dropout2", Dropout<T>(options.dropout))),
      dropout3(this->register_module("dropout3", Dropout<T>(options.dropout))) {}

template <Floating T>
Variable<T> TransformerDecoderLayer<T>::operator()(const Variable<T>& tgt,
                                                   const Variable<T>& memory,
                                                   const Arguments& arguments) const {
  return this->with_hooks(tgt, memory, [&](Variable<T> x, const Variable<T>& encoded) {
    x = detail::residual(x, settings_, norm1, dropout1, [&](const Variable<T>& in) {
      return detail::attend(self_attn, in, in, arguments.tgt_mask, arguments.tgt_key_padding_mask,
                            arguments.tgt_is_causal);
    });
    x = detail::residual(x, settings_, norm2, dropout2, [&](const Variable<T>& in) {
      return detail::attend(multihead_attn, in, encoded, arguments.memory_mask,
                            arguments.memory_key_padding_mask, arguments.memory_is_causal);
    });
    return detail::residual(x, settings_, norm3, dropout3, [&](const Variable<T>& in) {
      return detail::feed_forward(*this, settings_, in);
    });
  });
}

template <Floating T>
TransformerEncoder<T>::TransformerEncoder(const TransformerEncoderLayer<T>& encoder_layer,
                                          std::int64_t num_layers)
    : layers(this->register_module(
          "layers", detail::independent_copies("TransformerEncoder", encoder_layer, num_layers))) {}

template <Floating T>
TransformerEncoder<T>::TransformerEncoder(const TransformerEncoderLayer<T>& encoder_layer,
                                          std::int64_t num_layers, const LayerNorm<T>& last_norm)
    : TransformerEncoder(encoder_layer, num_layers) {
  norm.emplace(this->register_module("norm", last_norm));
}

template <Floating T>
Variable<T> TransformerEncoder<T>::operator()(const Variable<T>& src,
                                              const Arguments& arguments) const {
  return this->with_hooks(src, [&](Variable<T> x) {
    for (const TransformerEncoderLayer<T>& layer : layers) {
      x = layer(x, {arguments.mask, arguments.src_key_padding_mask, arguments.is_causal});
    }
    return detail::through_last_norm("TransformerEncoder", *this, norm, x);
  });
}

template <Floating T>
TransformerDecoder<T>::TransformerDecoder(const TransformerDecoderLayer<T>& decoder_layer,
                                          std::int64_t num_layers)
    : layers(this->register_module(
          "layers", detail::independent_copies("TransformerDecoder", decoder_layer, num_layers))) {}

template <Floating T>
TransformerDecoder<T>::TransformerDecoder(const TransformerDecoderLayer<T>& decoder_layer,
                                          std::int64_t num_layers, const LayerNorm<T>& last_norm)
    : TransformerDecoder(decoder_layer, num_layers) {
  norm.emplace(this->register_module("norm", last_norm));
}

template <Floating T>
Variable<T> TransformerDecoder<T>::operator()(const Variable<T>& tgt, const Variable<T>& memory,
                                              const Arguments& arguments) const {
  return this->with_hooks(tgt, memory, [&](Variable<T> x, const Variable<T>& encoded) {
    for (const TransformerDecoderLayer<T>& layer : layers) x = layer(x, encoded, arguments);
    return detail::through_last_norm("TransformerDecoder", *this, norm, x);
  });
}

template <Floating T>
Transformer<T>::Transformer(const TransformerOptions& options)
    : encoder(this->register_module(
          "encoder", detail::stack_for<TransformerEncoder<T>, TransformerEncoderLayer<T>>(
                         options, options.num_encoder_layers))),
      decoder(this->register_module(
          "decoder", detail::stack_for<TransformerDecoder<T>, TransformerDecoderLayer<T>>(
                         options, options.num_decoder_layers))) {
  for (const Variable<T>& parameter : this->parameters()) {
    if (parameter.dim() > 1) init::xavier_uniform_(parameter);
  }
}

template <Floating T>
Variable<T> Transformer<T>::operator()(const Variable<T>& src, const Variable<T>& tgt,
                                       const Arguments& arguments) const {
  return this->with_hooks(src, tgt, [&](const Variable<T>& source, const Variable<T>& target) {
    const Variable<T> memory = encoder(
        source, {arguments.src_mask, arguments.src_key_padding_mask, arguments.src_is_causal});
    return decoder(
        target, memory,
        {arguments.tgt_mask, arguments.memory_mask, arguments.tgt_key_padding_mask,
         arguments.memory_key_padding_mask, arguments.tgt_is_causal, arguments.memory_is_causal});
  });
}

template <Floating T>
Tensor<T> Transformer<T>::generate_square_subsequent_mask(std::int64_t size, Device device) {
  return triu(full<T>({size, size}, -std::numeric_limits<T>::infinity(), device), 1);
}

}  // namespace nn
}  // namespace tinytensor
