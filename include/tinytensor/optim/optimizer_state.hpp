// What an optimizer holds: its groups, its parameters and their state. Only .ipp files include it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/optim/description.hpp"

namespace tinytensor {

namespace optim {
class OptimizerBase;
}

namespace detail {

inline optim::Description description_of(GroupOptions& options) {
  optim::Description description;
  options.describe(description);
  return description;
}

/// The values of the listed options, in their order.
TINYTENSOR_COLD inline List<double> option_values(const optim::Description& description) {
  List<double> values;
  for (const OptionField& field : DescriptionAccess::options(description)) {
    values.push_back(field.get());
  }
  return values;
}

struct OptimizedParameter {
  NodePtr node;
  std::int64_t steps = 0;
  /// A tensor for each of the description's state fields. It is undefined until a step needs it.
  List<RawTensor> state;
  /// As in PyTorch, a tensor is kept while the option that uses it is switched off. It waits here,
  /// at the same position, where the rule does not see it.
  List<RawTensor> paused;
  /// An assignment after this time, in the parameter's module, makes the optimizer out of date.
  std::uint64_t held_since = 0;
  /// During an update, what the rule gets in place of a value that is not dense, and of a gradient
  /// with other strides.
  RawTensor value_copy, grad_copy;

  [[nodiscard]] bool has_grad() const { return node->has_grad(); }
};

struct ParameterGroup {
  Shared<GroupOptions> options;
  /// Its parameters are those from `begin` to before `end`.
  std::size_t begin = 0;
  std::size_t end = 0;
  /// The learning rate when a schedule first took the group over.
  std::optional<double> initial_lr;

  // A program that resumes sets the options that it started with again. Those that it changed
  // during training would be lost, so these two find out whether they must be saved.
  /// The values of the listed options at the first step or load; empty before.
  List<double> first_values;
  /// Whether any step, or the last load, had other values.
  bool changed = false;

  [[nodiscard]] bool has_changed(const optim::Description& description) const {
    bool found = changed;
    for (std::size_t i = 0; i < first_values.size(); ++i) {
      found = found || DescriptionAccess::options(description)[i].get() != first_values[i];
    }
    return found;
  }
};

/// Schedules and monitors share it with the optimizer, and find the optimizer through `owner`.
struct OptimizerState final : Counted {
  /// Follows the optimizer when that is moved. Null once it is destroyed or assigned to.
  optim::OptimizerBase* owner = nullptr;
  List<ParameterGroup> groups;
  List<OptimizedParameter> parameters;
  /// What the first group's description said, and every later one must say.
  std::string_view name;
  std::size_t option_count = 0;
  std::size_t state_count = 0;

  [[nodiscard]] optim::Description describe(GroupOptions& options) const {
    optim::Description description = description_of(options);
    check(DescriptionAccess::options(description).size() == option_count &&
              DescriptionAccess::state(description).size() == state_count,
          name, ": describe() must list the same options and state every time; use state_if for ",
          "a tensor that only some options need");
    return description;
  }

  void require_none_replaced() const {
    for (const OptimizedParameter& parameter : parameters) {
      parameter.node->require_not_replaced("optimizer", parameter.held_since);
    }
  }
};

}  // namespace detail
}  // namespace tinytensor
