// An optimizer's state as a StateDict, in both directions. Only optimizer.ipp includes it.
//
//   param_groups.G.lr       each group's learning rate
//   param_groups.G.OPTION   its other options, only if they changed during training
//   state.P.step            each parameter's step count, by its position among all groups
//   state.P.NAME            each of its state tensors, once it has stepped
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/optim/optimizer_state.hpp"
#include "tinytensor/optim/parameter_order.hpp"
#include "tinytensor/optim/stepping.hpp"
#include "tinytensor/state/loading.hpp"

namespace tinytensor::detail::saved_state {

inline std::string option_key(std::size_t group, std::string_view name) {
  return text("param_groups.", group, '.', name);
}

inline std::string state_key(std::size_t parameter, std::string_view name) {
  return text("state.", parameter, '.', name);
}

/// Such as "4 + 2".
inline std::string group_sizes(const OptimizerState& optimizer) {
  std::string joined;
  for (const ParameterGroup& group : optimizer.groups) {
    joined += text(joined.empty() ? "" : " + ", group.end - group.begin);
  }
  return joined;
}

inline StateDict save(const OptimizerState& optimizer) {
  optimizer.require_none_replaced();
  StateDict saved;
  saved.metadata["class"] = optimizer.name;
  saved.metadata["group_sizes"] = group_sizes(optimizer);
  parameter_order::save(optimizer.parameters, saved);
  optim::Description description;
  for (std::size_t g = 0; g < optimizer.groups.size(); ++g) {
    const ParameterGroup& group = optimizer.groups[g];
    description = optimizer.describe(*group.options);
    put_number(saved, option_key(g, "lr"), group.options->lr());
    if (!group.has_changed(description)) continue;
    for (const OptionField& option : DescriptionAccess::options(description)) {
      put_number(saved, option_key(g, option.name), option.get());
    }
  }
  const List<StateField>& fields = DescriptionAccess::state(description);
  for (std::size_t p = 0; p < optimizer.parameters.size(); ++p) {
    const OptimizedParameter& parameter = optimizer.parameters[p];
    put_number(saved, state_key(p, "step"), parameter.steps);
    for (std::size_t i = 0; parameter.steps > 0 && i < fields.size(); ++i) {
      const RawTensor& tensor =
          (parameter.state[i].defined() ? parameter.state : parameter.paused)[i];
      if (tensor.defined()) StateDictAccess::put(saved, state_key(p, fields[i].name), tensor);
    }
  }
  return saved;
}

/// A group as it will be if the load succeeds.
struct LoadedGroup {
  Shared<GroupOptions> options;
  List<double> first_values;
  bool changed = false;
};

/// Options that the state lacks go back to the values that this optimizer started with.
inline LoadedGroup load_group(const OptimizerState& optimizer, std::size_t g, Loading& loading) {
  const ParameterGroup& group = optimizer.groups[g];
  LoadedGroup loaded{group.options->copy(), group.first_values, false};
  const optim::Description description = optimizer.describe(*loaded.options);
  const List<OptionField>& options = DescriptionAccess::options(description);
  if (loaded.first_values.empty()) loaded.first_values = option_values(description);

  const double lr = loaded.options->lr() = loading.take_number(option_key(g, "lr"), 0.0);
  if (!(lr >= 0)) loading.reject(option_key(g, "lr"), text("is ", lr, ", but must be at least 0"));
  for (const OptionField& option : options) {
    loaded.changed = loaded.changed || loading.has(option_key(g, option.name));
  }
  for (std::size_t i = 0; i < options.size(); ++i) {
    const std::string key = option_key(g, options[i].name);
    const double first = loaded.first_values[i];
    const double value = loaded.changed ? loading.take_number(key, first) : first;
    if (options[i].count == nullptr || (std::abs(value) < 0x1p63 && value == std::trunc(value))) {
      options[i].set(value);
    } else {
      loading.reject(key, text("is ", value, ", but must be a whole number"));
    }
  }
  try {
    loaded.options->validate();
  } catch (const Error& error) {
    loading.reject(text("param_groups.", g), text("is refused: ", error.what()));
  }
  return loaded;
}

inline constexpr std::size_t not_stored = SIZE_MAX;

/// Each parameter's number in the saved state. An older state has one number for all the weights
/// that an ONNX exporter merged, and each of them goes on from that.
inline List<std::size_t> stored_numbers(const List<OptimizedParameter>& parameters,
                                        const Loading& loading) {
  const bool is_older =
      loading.note("class").empty() && !loading.has(state_key(parameters.size() - 1, "step"));
  std::map<std::string, std::size_t> by_address;
  List<std::size_t> numbers;
  for (const OptimizedParameter& parameter : parameters) {
    const Node* stored = parameter.node.get();
    const bool may_differ = is_older && stored->registration;
    if (may_differ && stored->registration->split_from) {
      stored = stored->registration->split_from.get();
    }
    if (may_differ && stored->registration->was_merged_with_buffer) {
      numbers.push_back(not_stored);
      continue;
    }
    const std::string address = text(reinterpret_cast<std::uintptr_t>(stored));
    const std::size_t next = by_address.size();
    if (!by_address.contains(address)) by_address[address] = next;
    numbers.push_back(by_address[address]);
  }
  return numbers;
}

/// Gives `parameter` new state tensors, and plans to fill them.
inline void load_parameter(OptimizedParameter& parameter, std::size_t number,
                           const List<StateField>& fields, bool options_changed, Loading& loading) {
  parameter.steps = number == not_stored ? 0 : loading.take_count(state_key(number, "step"));
  parameter.state = parameter.paused = List<RawTensor>(fields.size());
  for (std::size_t i = 0; parameter.steps > 0 && i < fields.size(); ++i) {
    const std::string key = state_key(number, fields[i].name);
    // Once the options have changed, they no longer tell what a parameter has: a momentum may have
    // been switched on after its last step, or off since.
    const bool stored = options_changed && fields[i].optional ? loading.has(key) : fields[i].used;
    if (!stored) continue;
    parameter.state[i] = new_state_for(parameter.node->value);
    loading.copy_into(parameter.state[i], key);
  }
}

inline void plan_load(OptimizerState& optimizer, Loading& loading) {
  optimizer.require_none_replaced();
  loading.expect_note("class", optimizer.name);
  loading.expect_note("group_sizes", group_sizes(optimizer));
  List<OptimizedParameter> parameters = optimizer.parameters;
  const List<std::size_t> numbers = stored_numbers(parameters, loading);
  for (std::size_t g = 0; g < optimizer.groups.size(); ++g) {
    ParameterGroup& group = optimizer.groups[g];
    LoadedGroup loaded = load_group(optimizer, g, loading);
    const optim::Description description = optimizer.describe(*loaded.options);
    for (std::size_t p = group.begin; p < group.end; ++p) {
      load_parameter(parameters[p], numbers[p], DescriptionAccess::state(description),
                     loaded.changed, loading);
    }
    // The values are written into the group's own struct, to which a caller may hold a reference.
    loading.on_success([&group, loaded, values = option_values(description),
                        live = optimizer.describe(*group.options)]() mutable {
      for (std::size_t i = 0; i < values.size(); ++i) {
        DescriptionAccess::options(live)[i].set(values[i]);
      }
      group.options->lr() = loaded.options->lr();
      group.first_values.swap(loaded.first_values);
      group.changed = loaded.changed;
    });
  }
  loading.on_planned([&] { parameter_order::verify(optimizer.parameters, loading); });
  loading.on_success([&optimizer, parameters]() mutable { optimizer.parameters.swap(parameters); });
}

}  // namespace tinytensor::detail::saved_state
