// An optimizer's state as a StateDict, in both directions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "tinytensor/optim/parameter_order.hpp"
#include "tinytensor/state/loading.hpp"

namespace tinytensor::detail {

struct OptionValue {
  const char* name;
  double value;
};

/// A friend of `Optimizer`.
template <class Optimizer>
class SavedState {
 public:
  static StateDict of(const Optimizer& optimizer) {
    StateDict saved;
    saved.metadata["class"] = optimizer.method_name();
    saved.metadata["group_sizes"] = group_sizes(optimizer);
    ParameterOrder<>(optimizer.nodes()).save(saved);
    for (std::size_t group = 0; group < optimizer.group_count(); ++group) {
      saved.set(option_key(group, "lr"), full<double>({}, optimizer.rate(group)));
      if (!optimizer.options_changed(group)) continue;
      for (const auto& [name, value] : optimizer.option_values(group)) {
        saved.set(option_key(group, name), full<double>({}, value));
      }
    }
    for (std::size_t i = 0; i < optimizer.slots_.size(); ++i) {
      const Slot& slot = optimizer.slots_[i];
      saved.set(text("state.", i, ".step"), full<std::int64_t>({}, slot.steps));
      for (const auto& [name, tensor] : optimizer.named_state(slot, slot.state.size())) {
        StateDictAccess::put(saved, text("state.", i, '.', name), tensor);
      }
    }
    return saved;
  }

  template <class Loading>
  static void plan_load(Optimizer& optimizer, Loading& loading) {
    loading.expect_note("class", optimizer.method_name());
    loading.expect_note("group_sizes", group_sizes(optimizer));
    List<Needs> needs;
    for (std::size_t group = 0; group < optimizer.group_count(); ++group) {
      needs.push_back(plan_group(optimizer, group, loading));
    }
    List<Slot> loaded = optimizer.slots_;
    const List<std::size_t> places = stored_places(loaded, loading);
    for (std::size_t at = 0; at < loaded.size(); ++at) {
      Slot& slot = loaded[at];
      const std::size_t i = places[at];
      slot.steps = i == not_stored ? 0 : loading.take_count(text("state.", i, ".step"));
      slot.state.clear();
      const auto [required, allowed] = needs[slot.group];
      for (std::size_t k = 0; slot.steps > 0 && k < allowed; ++k) {
        const std::string name = text("state.", i, '.', optimizer.state_names()[k]);
        if (k >= required && !loading.has(name)) break;
        slot.state.push_back(empty_like(typed<typename Optimizer::value_type>(slot.node->value)));
        loading.copy_into(raw(slot.state.back()), name);
      }
    }
    loading.on_planned(
        [&loading, order = ParameterOrder<>(optimizer.nodes())] { order.check(loading); });
    loading.on_success([&optimizer, loaded]() mutable { optimizer.slots_.swap(loaded); });
  }

 private:
  using Slot = typename Optimizer::Slot;

  /// How many tensors of state a parameter that has stepped must have, and may have. They differ
  /// once the options have changed, as when momentum was switched on after its last step.
  struct Needs {
    std::size_t required;
    std::size_t allowed;
  };

  static constexpr std::size_t not_stored = SIZE_MAX;

  /// Each parameter's number in the saved state. An older state has one number for all the weights
  /// that an ONNX exporter merged, and each of them goes on from that.
  template <class Loading>
  static List<std::size_t> stored_places(const List<Slot>& slots, const Loading& loading) {
    const bool is_older =
        loading.note("class").empty() && !loading.has(text("state.", slots.size() - 1, ".step"));
    std::map<const Node*, std::size_t> numbers;
    List<std::size_t> places;
    for (const Slot& slot : slots) {
      const Node* stored = slot.node.get();
      const bool may_differ = is_older && stored->registration;
      if (may_differ && stored->registration->split_from) {
        stored = stored->registration->split_from.get();
      }
      const bool had_state = !may_differ || !stored->registration->was_merged_with_buffer;
      places.push_back(had_state ? numbers.emplace(stored, numbers.size()).first->second
                                 : not_stored);
    }
    return places;
  }

  static std::string option_key(std::size_t group, const char* name) {
    return text("param_groups.", group, '.', name);
  }

  static std::string group_sizes(const Optimizer& optimizer) {
    List<std::size_t> sizes(optimizer.group_count());
    for (const Slot& slot : optimizer.slots_) ++sizes[slot.group];
    std::string joined;
    for (const std::size_t size : sizes) joined += text(joined.empty() ? "" : " + ", size);
    return joined;
  }

  template <class Loading>
  static Needs plan_group(Optimizer& optimizer, std::size_t group, Loading& loading) {
    const double lr = loading.take_number(option_key(group, "lr"), 0.0);
    if (!(lr >= 0)) {
      loading.reject(option_key(group, "lr"), text("is ", lr, ", but must be at least 0"));
    }
    List<OptionValue> options = optimizer.option_values(group);
    if (!loading.has(option_key(group, options[0].name))) options.clear();
    for (auto& [name, value] : options) value = loading.take_number(option_key(group, name), value);
    std::size_t required = 0;
    try {
      required = optimizer.state_count_after_load(group, options);
    } catch (const Error& error) {
      loading.reject(text("param_groups.", group), text("is refused: ", error.what()));
    }
    loading.on_success([&optimizer, group, lr, options] {
      optimizer.load_options(group, options);
      optimizer.set_rate(group, lr);
    });
    return {required, options.empty() ? required : optimizer.state_names().size()};
  }
};

}  // namespace tinytensor::detail
