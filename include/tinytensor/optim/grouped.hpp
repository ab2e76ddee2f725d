// The part of an optimizer that keeps each group's options.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tinytensor/optim/optimizer.hpp"

namespace tinytensor::detail {

/// Describes an options struct: `name`, `check`, `python`, `for_each_option`, and `state_names`
/// with the `state_count` of those that a step uses.
template <class Options>
struct Method;

/// An optimizer with one `Settings` for each group.
template <Floating T, class Settings>
class Grouped : public optim::Optimizer<T> {
 public:
  /// The options that each group of parameters has.
  using Options = Settings;

  /// The parameters and options become group 0.
  explicit Grouped(const std::vector<Variable<T>>& parameters, const Options& options = {}) {
    add_param_group(parameters, options);
  }

  /// Adds parameters that have options of their own. Options left out take the struct's defaults;
  /// start from a copy of `options()` to keep the first group's.
  void add_param_group(const std::vector<Variable<T>>& parameters, Options options) {
    Method<Options>::check(options);
    this->add_group(Method<Options>::name, parameters);
    groups_.push_back({options, {}, false});
  }

  /// A group's options, which may be changed between steps.
  [[nodiscard]] Options& options(std::size_t group = 0) {
    return groups_[this->checked(group)].options;
  }
  [[nodiscard]] const Options& options(std::size_t group = 0) const {
    return groups_[this->checked(group)].options;
  }

 protected:
  /// The rule for one parameter. Override it to have `generate_test` check a kernel of your own.
  virtual void update(const optim::Update<T>& update, const Options& options) const = 0;

 private:
  /// A program sets the options that it starts with again when it resumes. Those that it changes
  /// during training would be lost, so they are part of the state.
  struct Group {
    Options options;
    /// The options at the first step or load.
    std::optional<Options> first;
    bool changed;

    [[nodiscard]] bool has_changed() const {
      Options but_for_rate = first.value_or(options);
      but_for_rate.lr = options.lr;
      return changed || but_for_rate != options;
    }
  };

  [[nodiscard]] Options options_for(std::size_t group, bool probe) const {
    Options chosen = groups_[group].options;
    if (probe) chosen.lr = chosen.weight_decay = 0.1;
    return chosen;
  }

  void apply(const optim::Update<T>& one, std::size_t group, bool probe) const final {
    update(one, options_for(group, probe));
  }

  TINYTENSOR_COLD void describe(StepPreview& preview, std::size_t group, bool probe) const final {
    preview.torch_options = Method<Options>::python(options_for(group, probe));
  }

  void check_options() const final {
    for (const Group& group : groups_) Method<Options>::check(group.options);
  }

  void note_options() final {
    for (Group& group : groups_) {
      group.changed = group.has_changed();
      if (!group.first) group.first = group.options;
    }
  }

  [[nodiscard]] TINYTENSOR_COLD List<OptionValue> option_values(std::size_t group) const final {
    List<OptionValue> values;
    Method<Options>::for_each_option(groups_[group].options, [&](const char* name, double value) {
      values.push_back({name, value});
    });
    return values;
  }

  [[nodiscard]] bool options_changed(std::size_t group) const final {
    return groups_[group].has_changed();
  }

  [[nodiscard]] Options options_from(std::size_t group, std::span<const OptionValue> values) const {
    Options options = groups_[group].first.value_or(groups_[group].options);
    if (values.empty()) return options;
    Method<Options>::for_each_option(options, [&](const char* /*name*/, auto& option) {
      option = static_cast<std::remove_reference_t<decltype(option)>>(values.front().value);
      values = values.subspan(1);
    });
    return options;
  }

  [[nodiscard]] TINYTENSOR_COLD std::size_t state_count_after_load(
      std::size_t group, std::span<const OptionValue> values) const final {
    Options options = options_from(group, values);
    options.lr = 0;
    Method<Options>::check(options);
    return Method<Options>::state_count(values.empty() ? options : Options{});
  }

  TINYTENSOR_COLD void load_options(std::size_t group, std::span<const OptionValue> values) final {
    groups_[group] = {options_from(group, values), options_from(group, {}), !values.empty()};
  }

  [[nodiscard]] std::string_view method_name() const final { return Method<Options>::name; }
  [[nodiscard]] std::span<const std::string_view> state_names() const final {
    return Method<Options>::state_names;
  }
  [[nodiscard]] std::size_t state_count(std::size_t group) const final {
    return Method<Options>::state_count(groups_[group].options);
  }

  [[nodiscard]] double rate(std::size_t group) const final { return groups_[group].options.lr; }
  void set_rate(std::size_t group, double lr) final { groups_[group].options.lr = lr; }

  List<Group> groups_;
};

}  // namespace tinytensor::detail
