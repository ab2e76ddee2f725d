// What the language models share: files of tokens, batches of text, the loss, and sampling.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>
#include <tinytensor.hpp>
#include <vector>

namespace tt = tinytensor;

using Tokens = std::vector<std::int64_t>;

/// Whole numbers, with spaces, commas or anything else that is not a letter between them.
inline Tokens read_tokens(const std::string& path) {
  std::ifstream file(path);
  Tokens tokens;
  for (int next = file.peek(); next != EOF; next = file.peek()) {
    if (std::isalpha(next) != 0 || next == '-' || next == '.' || next == '\0') break;
    if (std::isdigit(next) != 0) {
      file >> tokens.emplace_back();
    } else {
      file.ignore();
    }
  }
  if (file.eof() && !tokens.empty()) return tokens;
  throw std::runtime_error("cannot read token ids, as UTF-8 text, from " + path);
}

/// How well the model predicts each next token, in `rows` random stretches of the text.
template <class Model>
tt::Variable<float> next_token_loss(const Model& model, const Tokens& text, std::int64_t rows,
                                    std::int64_t length) {
  if (std::ssize(text) <= length) {
    throw std::runtime_error("the text must have more than " + std::to_string(length) + " tokens");
  }
  Tokens inputs;
  Tokens targets;
  for (const std::int64_t start : tt::randint(0, std::ssize(text) - length, {rows}).to_vector()) {
    inputs.insert(inputs.end(), text.begin() + start, text.begin() + start + length);
    targets.insert(targets.end(), text.begin() + start + 1, text.begin() + start + length + 1);
  }
  const auto logits = model(tt::Tensor<std::int64_t>({rows, length}, inputs));
  const tt::Variable<std::int64_t> labels(tt::Tensor<std::int64_t>({rows * length}, targets));
  return tt::cross_entropy(tt::flatten(logits, 0, 1), labels.named("labels")).named("loss");
}

/// Continues `text` by `count` tokens, each drawn from the 40 likeliest given the last `context`.
template <class Model>
Tokens continue_text(const Model& model, Tokens text, std::int64_t count, std::int64_t context) {
  constexpr float temperature = 0.8F;
  const tt::NoGradGuard no_grad;
  model.eval();
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t length = std::min<std::int64_t>(std::ssize(text), context);
    const tt::Tensor<std::int64_t> recent({1, length}, Tokens(text.end() - length, text.end()));
    const auto logits = tt::flatten(tt::select(model(recent).value(), 1, -1));
    const auto [best, tokens] = tt::topk(logits, std::min<std::int64_t>(40, logits.numel()));
    const auto choice = tt::multinomial(tt::softmax(best / temperature, 0), 1);
    text.push_back(tokens.at({choice.item()}));
  }
  return text;
}
