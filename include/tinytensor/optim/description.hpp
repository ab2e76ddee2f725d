// Description: how an optimizer's options struct tells the library about the optimizer.
#pragma once

#include <cstdint>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/shared.hpp"

namespace tinytensor {
namespace detail {

struct DescriptionAccess;

/// Points at one field of an options struct. Exactly one of the three pointers is set.
struct OptionField {
  const char* name = nullptr;
  double* number = nullptr;
  std::int64_t* count = nullptr;
  bool* flag = nullptr;

  [[nodiscard]] double get() const {
    if (number != nullptr) return *number;
    return count != nullptr ? static_cast<double>(*count) : static_cast<double>(*flag);
  }

  void set(double value) const {
    if (number != nullptr) *number = value;
    if (count != nullptr) *count = static_cast<std::int64_t>(value);
    if (flag != nullptr) *flag = value != 0;
  }
};

/// One tensor that an optimizer keeps for each parameter.
struct StateField {
  const char* name = nullptr;
  /// Whether an option switches it on and off.
  bool optional = false;
  bool used = true;
};

}  // namespace detail

namespace optim {

/// What `void describe(Description&)` of an options struct fills in. The library calls that at each
/// step, so it should do nothing else. It must list the same options and state every time, and
/// every string must be a literal.
class Description {
 public:
  /// The optimizer's name in errors. A saved state loads only into an optimizer of the same name.
  const char* name = nullptr;
  /// The class in `torch.optim` that takes the same step, such as "RMSprop". `generate_test` gives
  /// it `lr` and the listed options as keyword arguments; `beta1` and `beta2` become `betas`.
  const char* torch_class = nullptr;
  /// In place of a class: Python statements that take the step. They read `param`, `grad`, `step`,
  /// `lr`, and the options and state by name, and change or assign to `param` and the state.
  const char* torch_step = nullptr;

  /// Lists an option other than `lr`, so that checkpoints and `generate_test` know it.
  void option(const char* option_name, double& field) { add({option_name, &field, {}, {}}); }
  void option(const char* option_name, std::int64_t& field) { add({option_name, {}, &field, {}}); }
  void option(const char* option_name, bool& field) { add({option_name, {}, {}, &field}); }

  /// Lists the next tensor of `Update::state`. Each parameter gets one, which starts at zero.
  void state(const char* state_name) { add(detail::StateField{state_name, false, true}); }
  /// The same for a tensor that only some options need. It is made when `used` is first true.
  void state_if(bool used, const char* state_name) {
    add(detail::StateField{state_name, true, used});
  }

 private:
  friend detail::DescriptionAccess;

  void add(const detail::OptionField& field);
  void add(const detail::StateField& field);

  detail::List<detail::OptionField> options_;
  detail::List<detail::StateField> state_;
};

}  // namespace optim

namespace detail {

struct DescriptionAccess {
  /// The names become keys in a checkpoint and variables in a script, so they must fit both.
  static void require_valid(const optim::Description& all);

  static const List<OptionField>& options(const optim::Description& all) { return all.options_; }
  static const List<StateField>& state(const optim::Description& all) { return all.state_; }
};

/// One group's options struct, whatever its class.
class GroupOptions : public Counted {
 public:
  virtual double& lr() = 0;
  virtual void describe(optim::Description& description) = 0;
  /// Throws if an option other than `lr` is invalid.
  virtual void validate() const = 0;
  [[nodiscard]] virtual Shared<GroupOptions> copy() const = 0;
};

template <class Options>
class GroupOptionsOf final : public GroupOptions {
 public:
  explicit GroupOptionsOf(const Options& given) : options(given) {}

  double& lr() override { return options.lr; }
  void describe(optim::Description& description) override { options.describe(description); }
  void validate() const override {
    if constexpr (requires(Options copy) { copy.check(); }) options.check();
  }
  [[nodiscard]] Shared<GroupOptions> copy() const override {
    return Shared<GroupOptions>(new GroupOptionsOf(options));
  }

  Options options;
};

}  // namespace detail
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/optim/description.ipp"
#endif
