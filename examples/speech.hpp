// A small Deep Speech 2: a spectrogram, a convolution and a bidirectional LSTM, for the CTC loss.
// tests/ports/speech.py is the same model in PyTorch.
#pragma once

#include <cstdint>
#include <tinytensor.hpp>

namespace speech {

namespace tt = tinytensor;
namespace nn = tt::nn;
namespace rnn = nn::utils::rnn;
using Variable = tt::Variable<float>;
using Lengths = tt::Variable<std::int64_t>;

/// The samples in a frame of the spectrogram, and those from one frame to the next.
constexpr int frame = 64, hop = 32;
/// The class that says "no new label here".
constexpr int blank = 0;

/// What the model makes of a batch of clips.
struct Heard {
  /// [frames, batch, classes].
  Variable log_probs;
  /// How many of the frames belong to each clip.
  Lengths lengths;

  /// Greedy decoding: the likeliest class of each frame, without repeats and then without blanks.
  [[nodiscard]] tt::Tensor<std::int64_t> decode(std::int64_t clip) const {
    const auto own = log_probs.value()[{tt::Slice(0, lengths.at({clip})), clip}];
    const auto best = own.argmax(-1).unique_consecutive();
    return best[best != blank];
  }
};

struct Recogniser : nn::Module<> {
  int hidden, classes;
  Variable window = register_buffer("window", tt::hamming_window(frame));
  // Its stride halves the frames, and leaves 17 of the 33 frequencies.
  nn::Sequential<> conv = register_module(
      "conv",
      nn::Sequential{nn::Conv2d(1, 4, {5, 3}, {.stride = 2, .padding = {2, 1}, .bias = false}),
                     nn::BatchNorm2d(4), nn::Hardtanh(0, 20)});
  nn::LSTM<> lstm = register_module(
      "lstm", nn::LSTM(4 * 17, hidden, {.batch_first = true, .bidirectional = true}));
  nn::Linear<> fc = register_module("fc", nn::Linear(hidden, classes));

  Recogniser(int hidden, int classes) : hidden(hidden), classes(classes) {}

  /// `audio` is [batch, samples], padded with zeros beyond each clip's length.
  Heard operator()(const Variable& audio, Lengths lengths) const {
    const auto spectrum = tt::stft(audio, frame, window, {.hop_length = hop});
    auto x = spectrum.norm(2, -1).log1p().unsqueeze(1);  // [batch, 1, frequencies, frames]
    lengths = lengths.floor_divide(hop) + 1;

    for (const auto& layer : conv) {
      x = layer(x);
      if (const auto* strided = layer.as<nn::Conv2d<>>()) {
        const auto spare = 2 * strided->options().padding.width - strided->kernel_size()[1];
        lengths = (lengths + spare).floor_divide(strided->options().stride.width) + 1;
      }
      const auto padding = tt::arange(x.size(3)) >= lengths.view(-1, 1, 1, 1);
      x = x.masked_fill(padding, 0);
    }

    // Packing lets the reverse direction start at each clip's own end.
    x = x.flatten(1, 2).transpose(1, 2);
    const auto packed =
        rnn::pack_padded_sequence(x, lengths, {.batch_first = true, .enforce_sorted = false});
    x = rnn::pad_packed_sequence(lstm(packed).output).data;
    x = x.view(x.size(0), x.size(1), 2, -1).sum(2);  // adds up the two directions
    return {fc(x).log_softmax(-1), lengths};
  }
};

}  // namespace speech
