// Describes a group of nodes as a formula, such as `x * node("Sigmoid", x)`, and finds it in a
// graph.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/onnx/wiring.hpp"

namespace tinytensor::detail::onnx {

/// The tensors that a formula reads. `x` is the one that it is a function of.
enum class Letter : std::uint8_t { x, a, b, c, d, e };

struct Form {
  enum class Kind : std::uint8_t { letter, number, node, either };
  Kind kind;
  Letter letter{};
  double number = 0;
  std::string_view type;
  /// A node's first inputs, or the two alternatives.
  std::vector<Form> parts;

  Form(Letter name) : kind(Kind::letter), letter(name) {}
  Form(double value) : kind(Kind::number), number(value) {}
  TINYTENSOR_COLD Form(Kind which, std::string_view operation,
                       std::initializer_list<const Form*> all)
      : kind(which), type(operation) {
    for (const Form* const part : all) parts.push_back(*part);
  }

  friend Form operator+(const Form& a, const Form& b) { return {Kind::node, "Add", {&a, &b}}; }
  friend Form operator-(const Form& a, const Form& b) { return {Kind::node, "Sub", {&a, &b}}; }
  friend Form operator*(const Form& a, const Form& b) { return {Kind::node, "Mul", {&a, &b}}; }
  friend Form operator/(const Form& a, const Form& b) { return {Kind::node, "Div", {&a, &b}}; }
  /// The first if it is there, or else the second.
  friend Form operator|(const Form& a, const Form& b) { return {Kind::either, {}, {&a, &b}}; }
};

template <class... Forms>
Form node(std::string_view type, const Forms&... inputs) {
  return {Form::Kind::node, type, {&inputs...}};
}

/// Where a form was found.
struct Match {
  /// Each comes after those that it reads, so the last gives the result.
  std::vector<const Wiring::Step*> steps;
  std::array<std::size_t, 6> letters{Wiring::none, Wiring::none, Wiring::none,
                                     Wiring::none, Wiring::none, Wiring::none};
  /// The slots that stand where the form has a number. A weight can change, so each run checks
  /// them.
  std::vector<std::pair<std::size_t, double>> numbers;

  [[nodiscard]] std::size_t slot(Letter letter) const {
    return letters[static_cast<std::size_t>(letter)];
  }
  [[nodiscard]] std::size_t result() const { return steps.back()->outputs[0]; }
  /// How often its steps read a slot.
  [[nodiscard]] std::size_t reads(std::size_t read) const {
    std::size_t count = 0;
    for (const Wiring::Step* step : steps) {
      count += static_cast<std::size_t>(std::count(step->inputs.begin(), step->inputs.end(), read));
    }
    return count;
  }
  /// Whether nothing else reads its inner results, given how many readers each slot has.
  [[nodiscard]] bool is_closed(const std::vector<std::size_t>& readers) const {
    return std::all_of(steps.begin(), steps.end() - 1, [&](const Wiring::Step* step) {
      return readers[step->outputs[0]] == reads(step->outputs[0]);
    });
  }
};

class Matcher {
 public:
  Matcher(const Graph& graph, const Wiring& wiring) : graph_(graph), makers_(wiring.names.size()) {
    for (const Wiring::Step& step : wiring.steps) {
      const bool always = graph.operations[step.operation].guard.empty();
      if (always && step.outputs.size() == 1 && step.outputs[0] != Wiring::none)
        makers_[step.outputs[0]] = &step;
    }
  }

  /// Whether the slot is computed as the form says. If not, `match` is left as it was.
  TINYTENSOR_COLD bool find(const Form& form, std::size_t slot, Match& match) const {
    if (slot == Wiring::none) return false;
    if (form.kind == Form::Kind::either) {
      return find(form.parts[0], slot, match) || find(form.parts[1], slot, match);
    }
    if (form.kind == Form::Kind::number) {
      if (!is_stored(slot)) return false;
      match.numbers.emplace_back(slot, form.number);
      return true;
    }
    if (form.kind == Form::Kind::letter) {
      std::size_t& bound = match.letters[static_cast<std::size_t>(form.letter)];
      if (bound == Wiring::none) bound = slot;
      return bound == slot;
    }
    if (!is_made_by(slot, form.type)) return false;
    const bool commutes = form.type == "Add" || form.type == "Mul";
    return find_inputs(form, *makers_[slot], false, match) ||
           (commutes && find_inputs(form, *makers_[slot], true, match));
  }

  /// Whether the file holds the tensor, perhaps in another order.
  [[nodiscard]] bool is_stored(std::size_t slot) const {
    if (is_made_by(slot, "Transpose")) slot = makers_[slot]->inputs[0];
    return slot < graph_.initializers.size() || is_made_by(slot, "Constant");
  }

 private:
  [[nodiscard]] bool is_made_by(std::size_t slot, std::string_view type) const {
    return slot != Wiring::none && makers_[slot] != nullptr &&
           graph_.operations[makers_[slot]->operation].type == type;
  }

  bool find_inputs(const Form& form, const Wiring::Step& step, bool swapped, Match& match) const {
    if (step.inputs.size() < form.parts.size()) return false;
    Match longer = match;
    for (std::size_t i = 0; i < form.parts.size(); ++i) {
      if (!find(form.parts[i], step.inputs[swapped ? 1 - i : i], longer)) return false;
    }
    if (std::count(longer.steps.begin(), longer.steps.end(), &step) == 0) {
      longer.steps.push_back(&step);
    }
    match = std::move(longer);
    return true;
  }

  const Graph& graph_;
  /// Null also for a node that has several outputs, or may not run.
  std::vector<const Wiring::Step*> makers_;
};

}  // namespace tinytensor::detail::onnx
