// The groups of nodes that inference computes in one go, and where a graph has them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <numbers>
#include <utility>
#include <vector>

#include "tinytensor/onnx/forms.hpp"

namespace tinytensor::detail::onnx {

enum class Meaning : std::uint8_t {
  // Of several nodes.
  attention,
  layer_norm,
  silu,
  gelu,
  tanh_gelu,
  gated_by_hard_sigmoid,
  hard_swish,
  // One node, whose attributes say the rest.
  add,
  multiply,
  batch_norm,
  prelu,
  leaky_relu,
  relu,
  clip,
  sigmoid,
  hard_sigmoid,
  gelu_node
};

/// The ways in which exporters write each meaning.
TINYTENSOR_COLD inline std::vector<std::pair<Meaning, Form>> spellings() {
  const Form x = Letter::x, a = Letter::a, b = Letter::b, c = Letter::c, d = Letter::d,
             e = Letter::e;
  std::vector<std::pair<Meaning, Form>> all;
  const auto spell = [&](Meaning meaning, const Form& form) { all.emplace_back(meaning, form); };

  const Form product = node("MatMul", x, a);
  const Form scores = (product / c) | (product * d) | product;
  const Form weights = node("Softmax", (scores + e) | scores);
  spell(Meaning::attention,
        node("MatMul", weights | node("Where", node("IsNaN", weights), Form(0.0), weights), b));

  const Form centred = x - node("ReduceMean", x);
  const Form variance = node("ReduceMean", node("Pow", centred, Form(2)) | (centred * centred));
  const Form normal = centred / node("Sqrt", variance + c);
  spell(Meaning::layer_norm, (normal * a + b) | normal);

  const auto halved = [&](const Form& gate) {
    return (x * gate * 0.5) | (x * 0.5 * gate) | (x * (gate * 0.5));
  };
  constexpr double root = std::numbers::sqrt2;
  spell(Meaning::gelu, halved(node("Erf", (x / root) | (x * (1 / root))) + 1));
  const Form cube = node("Pow", x, Form(3)) | (x * x * x);
  spell(Meaning::tanh_gelu,
        halved(node("Tanh", (x + cube * 0.044715) * (root * std::numbers::inv_sqrtpi)) + 1));

  spell(Meaning::silu, x * node("Sigmoid", x));
  spell(Meaning::gated_by_hard_sigmoid, x * node("HardSigmoid", x));
  const Form ramp = node("Clip", x + 3, Form(0.0), Form(6));
  spell(Meaning::hard_swish, node("HardSwish", x) | (x * ramp / 6) | (x * (ramp / 6)));

  spell(Meaning::add, x + a);
  spell(Meaning::multiply, x * a);
  spell(Meaning::batch_norm, node("BatchNormalization", x, a, b, c, d));
  spell(Meaning::prelu, node("PRelu", x, a));
  spell(Meaning::leaky_relu, node("LeakyRelu", x));
  spell(Meaning::relu, node("Relu", x));
  spell(Meaning::clip, node("Clip", x));
  spell(Meaning::sigmoid, node("Sigmoid", x));
  spell(Meaning::hard_sigmoid, node("HardSigmoid", x));
  spell(Meaning::gelu_node, node("Gelu", x));
  return all;
}

struct Pattern : Match {
  Meaning meaning;
};

/// A graph's patterns. They depend on its nodes alone; whether the tensors suit one is for each run
/// to see.
class Patterns {
 public:
  TINYTENSOR_COLD Patterns(const Graph& graph, const Wiring& wiring)
      : starting_at(wiring.steps.size()), reading(wiring.names.size()), stored(reading.size()) {
    const Matcher matcher(graph, wiring);
    std::vector<std::size_t> readers(reading.size());
    for (const Wiring::Step& step : wiring.steps) {
      for (const std::size_t slot : step.inputs) {
        if (slot != Wiring::none) ++readers[slot];
      }
    }
    for (std::size_t slot = 0; slot < stored.size(); ++slot) stored[slot] = matcher.is_stored(slot);

    // From the end, so that a large pattern is found before the small ones inside it.
    static const std::vector<std::pair<Meaning, Form>> known = spellings();
    std::vector<const Pattern*> owners(wiring.steps.size());
    for (auto step = wiring.steps.rbegin(); step != wiring.steps.rend(); ++step) {
      for (const auto& [meaning, form] : known) {
        Pattern found{{}, meaning};
        // Opset 6 broadcasts in a way of its own.
        if (graph.opset > 6 && matcher.find(form, step->outputs[0], found) &&
            found.is_closed(readers)) {
          add(std::move(found), owners);
        }
      }
    }
    arrange(graph, wiring, owners);
  }
  Patterns(const Patterns&) = delete;
  Patterns& operator=(const Patterns&) = delete;
  ~Patterns() = default;

  /// The steps, in an order in which those of each pattern follow each other.
  std::vector<const Wiring::Step*> order;
  /// For each operation, the patterns whose first step it is, the largest first.
  std::vector<std::vector<const Pattern*>> starting_at;
  /// For each slot, the patterns that are functions of it.
  std::vector<std::vector<const Pattern*>> reading;
  /// For each slot, whether the file holds it.
  std::vector<bool> stored;

 private:
  /// A step has at most one owner: the pattern of several steps that it belongs to.
  void add(Pattern found, std::vector<const Pattern*>& owners) {
    const bool several = found.steps.size() > 1;
    for (const Wiring::Step* step : found.steps) {
      if (several && owners[step->operation] != nullptr) return;
    }
    const Pattern& kept = keep(found);
    for (const Wiring::Step* step : kept.steps) {
      if (several) owners[step->operation] = &kept;
    }
    if (found.meaning == Meaning::add || found.meaning == Meaning::multiply) {
      std::swap(found.letters[0], found.letters[1]);
      keep(found);
    }
  }

  const Pattern& keep(const Pattern& found) {
    const Pattern& kept = all_.emplace_back(found);
    starting_at[kept.steps[0]->operation].push_back(&kept);
    reading[kept.slot(Letter::x)].push_back(&kept);
    return kept;
  }

  /// Constants come first, so that a pattern never waits for one.
  void arrange(const Graph& graph, const Wiring& wiring,
               const std::vector<const Pattern*>& owners) {
    const auto is_constant = [&](const Wiring::Step& step) {
      return step.inputs.empty() && graph.operations[step.operation].type == "Constant";
    };
    for (const Wiring::Step& step : wiring.steps) {
      if (is_constant(step)) order.push_back(&step);
    }
    for (const Wiring::Step& step : wiring.steps) {
      const Pattern* const owner = owners[step.operation];
      if (owner == nullptr && !is_constant(step)) order.push_back(&step);
      if (owner != nullptr && owner->steps.back() == &step) {
        order.insert(order.end(), owner->steps.begin(), owner->steps.end());
      }
    }
  }

  std::deque<Pattern> all_;
};

}  // namespace tinytensor::detail::onnx
