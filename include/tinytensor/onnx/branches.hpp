// Moves the nodes of each If's branches into the main graph, where they are wired like any others.
//
// Each gets a guard: a tensor that is true if its branch is taken. The If stays, as a node that
// reads its condition and both branches' results, and passes one branch's on.
#pragma once

#include <cstddef>
#include <iterator>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/onnx/graph.hpp"

namespace tinytensor::detail::onnx {

/// A branch sees the tensors of the graphs around it. Its own get its guard's name as a prefix,
/// since another branch may use the same names.
struct BranchScope {
  /// Null for the main graph.
  const BranchScope* outer = nullptr;
  std::string guard{};
  std::set<std::string> own{};

  [[nodiscard]] std::string name_of(const std::string& name) const {
    if (outer == nullptr || name.empty()) return name;
    return own.contains(name) ? text(guard, '/', name) : outer->name_of(name);
  }
};

class BranchInliner {
 public:
  explicit BranchInliner(Graph& graph) : graph_(graph) {}

  void add(std::vector<Operation> operations, const BranchScope& scope) {
    for (Operation& operation : operations) {
      for (std::string& name : operation.inputs) name = scope.name_of(name);
      for (std::string& name : operation.outputs) name = scope.name_of(name);
      operation.in_branch = scope.outer != nullptr;
      operation.guard = scope.guard;
      if (!operation.branches.empty()) open(operation, scope);
      graph_.operations.push_back(std::move(operation));
    }
  }

 private:
  void open(Operation& choice, const BranchScope& scope) {
    check(choice.inputs.size() == 1, choice, " must have one input, its condition");
    const std::string stem = text("/branches_", count_++);
    const std::string guards[] = {stem + "/then", stem + "/else"};
    const auto negate = [&](const std::string& from, const std::string& to) {
      graph_.operations.push_back({choice.name, "Not", {from}, {to}, {}, {}, true, scope.guard});
    };
    negate(choice.inputs[0], guards[1]);
    negate(guards[1], guards[0]);

    for (std::size_t side = 0; side < std::size(guards); ++side) {
      Graph& branch = choice.branches[side];
      check(branch.outputs.size() == choice.outputs.size(), choice, " has ", choice.outputs.size(),
            " outputs, but a branch of it gives ", branch.outputs.size());
      BranchScope inner{&scope, guards[side]};
      for (const Operation& operation : branch.operations) {
        inner.own.insert(operation.outputs.begin(), operation.outputs.end());
      }
      for (Initializer& initializer : branch.initializers) {
        inner.own.insert(initializer.name);
        initializer.name = inner.name_of(initializer.name);
        graph_.initializers.push_back(std::move(initializer));
      }
      add(std::move(branch.operations), inner);
      for (const Port& port : branch.outputs) choice.inputs.push_back(inner.name_of(port.name));
    }
    choice.branches.clear();
  }

  Graph& graph_;
  std::size_t count_ = 0;
};

inline void inline_branches(Graph& graph) {
  BranchInliner(graph).add(std::exchange(graph.operations, {}), {});
}

}  // namespace tinytensor::detail::onnx
