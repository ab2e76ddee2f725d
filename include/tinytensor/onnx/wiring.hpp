// Connects a graph's nodes by tensor name, and finds an order in which they can run.
#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/onnx/graph.hpp"

namespace tinytensor::detail::onnx {

/// Gives each tensor a number, its slot: first the initializers, then the inputs, then the rest.
class Wiring {
 public:
  /// The slot of an input or output that is left out.
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

  struct Step {
    std::size_t operation;
    /// The operation's inputs, and then its guard if it has one.
    std::vector<std::size_t> inputs;
    std::vector<std::size_t> outputs;
  };

  /// Refuses a tensor that is missing or made twice, and a cycle.
  explicit Wiring(const Graph& graph) {
    for (const Initializer& initializer : graph.initializers) define(initializer.name, none);
    for (const Port& port : graph.inputs) {
      if (slot_of(port.name) < graph.initializers.size()) {
        optional_inputs.push_back(port);
        continue;
      }
      define(port.name, none);
      inputs.push_back(port);
    }
    for (const Operation& operation : graph.operations) {
      Step step{steps.size(), {}, {}};
      for (const std::string& name : operation.outputs) {
        step.outputs.push_back(name.empty() ? none : define(name, step.operation));
      }
      steps.push_back(std::move(step));
    }
    for (Step& step : steps) connect(step, graph.operations[step.operation]);
    check(!graph.outputs.empty(), "the graph has no outputs");
    for (const Port& port : graph.outputs) {
      check(slot_of(port.name) != none, "nothing gives the graph's output ",
            json_string(port.name));
    }
    sort(graph);
  }

  [[nodiscard]] std::size_t slot_of(const std::string& name) const {
    const auto found = slots_.find(name);
    return found == slots_.end() ? none : found->second;
  }

  /// Each slot's name.
  std::vector<std::string> names;
  /// The inputs that the caller must give.
  std::vector<Port> inputs;
  /// The inputs that have an initializer as their default. Older files list every weight so.
  std::vector<Port> optional_inputs;
  /// Each comes after those that it reads, and otherwise in the file's order.
  std::vector<Step> steps;

 private:
  std::size_t define(const std::string& name, std::size_t maker) {
    check(!name.empty(), "an input or initializer has no name");
    check(slots_.emplace(name, names.size()).second, "the tensor ", json_string(name),
          " is defined twice");
    names.push_back(name);
    makers_.push_back(maker);
    return names.size() - 1;
  }

  void connect(Step& step, const Operation& operation) const {
    for (const std::string& name : operation.inputs) {
      step.inputs.push_back(slot_of(name));
      if (name.empty() || step.inputs.back() != none) continue;
      fail(operation, " reads ", json_string(name),
           ", but no initializer, input or node gives that tensor");
    }
    if (!operation.guard.empty()) step.inputs.push_back(slot_of(operation.guard));
  }

  // Depth first, with a stack of its own, since a chain of nodes may be very long.
  void sort(const Graph& graph) {
    enum class State : char { waiting, open, placed };
    std::vector<State> states(steps.size(), State::waiting);
    std::vector<std::size_t> inputs_seen(steps.size());
    std::vector<std::size_t> path;
    std::vector<Step> sorted;
    for (std::size_t first = 0; first < steps.size(); ++first) {
      if (states[first] == State::waiting) path.push_back(first);
      while (!path.empty()) {
        const std::size_t current = path.back();
        states[current] = State::open;
        if (inputs_seen[current] == steps[current].inputs.size()) {
          states[current] = State::placed;
          sorted.push_back(std::move(steps[current]));
          path.pop_back();
          continue;
        }
        const std::size_t slot = steps[current].inputs[inputs_seen[current]++];
        const std::size_t maker = slot == none ? none : makers_[slot];
        if (maker == none || states[maker] == State::placed) continue;
        if (states[maker] == State::open) {
          fail("the graph has a cycle: ", graph.operations[current], " reads ",
               json_string(names[slot]), ", which depends on that node's own result");
        }
        path.push_back(maker);
      }
    }
    steps = std::move(sorted);
  }

  std::map<std::string, std::size_t> slots_;
  std::vector<std::size_t> makers_;
};

}  // namespace tinytensor::detail::onnx
