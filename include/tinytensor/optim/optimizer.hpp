// The base of the optimizers: parameters in groups, their state, and the order of a step.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/core/loading.hpp"

namespace tinytensor {
namespace detail {

/// One parameter's next step, worked out on copies.
struct StepPreview {
  using State = std::vector<std::pair<std::string, RawTensor>>;

  NodePtr parameter;
  /// The class in `torch.optim`, and its keyword arguments as Python.
  std::string torch_class, torch_options;
  std::int64_t steps_taken = 0;
  /// Both undefined if the parameter has no gradient, and so is skipped.
  RawTensor grad, new_value;
  /// Under PyTorch's names. `state` is empty before the first step.
  State state, new_state;
};

struct OptimizerAccess;
template <Floating T, class Settings>
class Grouped;

/// `tensor` itself, or a copy, with the device and strides of the dense tensor `model`.
TINYTENSOR_NOINLINE inline RawTensor laid_out_like(const RawTensor& tensor,
                                                   const RawTensor& model) {
  const RawTensor moved = to_device(tensor, model.device());
  return same_layout(model.shape, moved.strides, model.strides)
             ? moved
             : copy_with_strides(moved, model.strides);
}

TINYTENSOR_NOINLINE inline void check_not_negative(std::string_view optimizer,
                                                   std::string_view option, double value) {
  check(value >= 0 && std::isfinite(value), optimizer, ": ", option,
        " must be finite and at least 0, but is ", value);
}

}  // namespace detail

namespace optim {

/// What an optimizer's rule works on. The tensors are dense and have the same strides.
template <Floating T>
struct Update {
  /// The parameter's elements, which the rule changes in place.
  Tensor<T> value;
  /// The gradient, which the rule only reads.
  Tensor<T> grad;
  /// The optimizer's memory for this parameter, in PyTorch's order. It starts at zero.
  std::span<const Tensor<T>> state;
  /// 1 for the parameter's first update.
  std::int64_t step = 0;
};

/// What SGD, Adam and AdamW have in common.
template <Floating T = float>
class Optimizer {
 public:
  /// The element type.
  using value_type = T;

  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Updates every parameter that has a gradient.
  void step() {
    const detail::Timed timed("optimizer", "step");
    check_options();
    // Whatever can fail comes first, so that an error leaves no parameter half way.
    for (Slot& slot : slots_) {
      if (slot.has_grad()) prepare(slot);
    }
    for (Slot& slot : slots_) {
      if (slot.has_grad()) advance(slot);
    }
  }

  /// Forgets every parameter's gradient.
  void zero_grad() const {
    for (const Slot& slot : slots_) {
      if (slot.node->leaf) slot.node->set_grad({});
    }
  }

  /// The parameters of all groups.
  [[nodiscard]] std::vector<Variable<T>> parameters() const {
    std::vector<Variable<T>> all;
    all.reserve(slots_.size());
    for (const Slot& slot : slots_) all.push_back(detail::variable<T>(slot.node));
    return all;
  }

  /// The number of parameter groups.
  [[nodiscard]] std::size_t group_count() const { return initial_rates_.size(); }

  /// A group's learning rate.
  [[nodiscard]] double lr(std::size_t group = 0) const { return rate(checked(group)); }

  /// Sets the learning rate of every group.
  void set_lr(double lr) {
    detail::check_not_negative("set_lr", "lr", lr);
    for (std::size_t group = 0; group < group_count(); ++group) set_rate(group, lr);
  }

  /// Each parameter's step count and state, by its position, and each group's learning rate.
  [[nodiscard]] StateDict state_dict() const {
    StateDict saved;
    for (std::size_t group = 0; group < group_count(); ++group) {
      saved.set(detail::text("param_groups.", group, ".lr"), full<double>({}, rate(group)));
    }
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const Slot& slot = slots_[i];
      saved.set(detail::text("state.", i, ".step"), full<std::int64_t>({}, slot.steps));
      for (const auto& [name, tensor] : named_state(slot)) {
        detail::StateDictAccess::put(saved, detail::text("state.", i, '.', name), tensor);
      }
    }
    return saved;
  }

  /// Copies a state in. If any of it does not fit, the error lists it all and nothing changes.
  void load_state_dict(const StateDict& state) { detail::load_state(*this, state); }

 protected:
  Optimizer() = default;
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;

 private:
  friend detail::LoadAccess;
  friend detail::OptimizerAccess;
  template <Floating, class>
  friend class detail::Grouped;

  struct Slot {
    detail::NodePtr node;
    std::size_t group = 0;
    std::int64_t steps = 0;
    detail::List<Tensor<T>> state;

    [[nodiscard]] bool has_grad() const { return node->leaf && node->leaf->value.defined(); }
  };

  // With `probe`, the learning rate and weight decay are large enough for a check to see them.
  virtual void apply(const Update<T>& update, std::size_t group, bool probe) const = 0;
  virtual void describe(detail::StepPreview& preview, std::size_t group, bool probe) const = 0;
  virtual void check_options() const = 0;
  [[nodiscard]] virtual std::span<const std::string_view> state_names(std::size_t group) const = 0;
  [[nodiscard]] virtual double rate(std::size_t group) const = 0;
  virtual void set_rate(std::size_t group, double lr) = 0;

  [[nodiscard]] std::size_t checked(std::size_t group) const {
    detail::check(group < group_count(), "optimizer: there is no group ", group, ", only ",
                  group_count());
    return group;
  }

  TINYTENSOR_COLD void add_group(std::string_view op, const std::vector<Variable<T>>& parameters) {
    detail::check(!parameters.empty(), op, ": the list of parameters is empty");
    for (auto parameter = parameters.begin(); parameter != parameters.end(); ++parameter) {
      detail::check(parameter->defined(), op, ": a parameter is undefined");
      const detail::NodePtr& node = detail::node_of(*parameter);
      const char* fault = node->is_leaf() ? nullptr : " is not a leaf, so it cannot be a parameter";
      for (int d = 0; d < parameter->dim(); ++d) {
        if (node->value.strides[d] != 0 || node->value.shape[d] < 2) continue;
        fault = " is an expanded view, whose elements cannot differ; clone it";
      }
      bool twice = false;
      for (const Slot& slot : slots_) twice = twice || slot.node == node;
      for (auto earlier = parameters.begin(); earlier != parameter; ++earlier) {
        twice = twice || detail::node_of(*earlier) == node;
      }
      if (twice || fault) detail::fail(op, ": ", node->label(), twice ? " is given twice" : fault);
    }
    for (const Variable<T>& parameter : parameters) {
      slots_.push_back({detail::node_of(parameter), group_count(), 0, {}});
    }
    initial_rates_.push_back({});
  }

  // The state is made at the first step, and follows its parameter to another device.
  void prepare(Slot& slot) const {
    const detail::RawTensor& value = slot.node->value;
    slot.state.resize(state_names(slot.group).size());
    for (Tensor<T>& tensor : slot.state) {
      if (!tensor.defined()) tensor = zeros_like(detail::typed<T>(value));
      if (tensor.device() != value.device()) tensor = tensor.to(value.device());
    }
  }

  void advance(Slot& slot) const {
    const detail::RawTensor& value = slot.node->value;
    if (value.is_dense()) return advance(slot, value, false);
    const detail::RawTensor dense = detail::clone(value);
    advance(slot, dense, false);
    detail::overwrite(value, dense);
  }

  /// `value` is the parameter, or a copy of it, and is dense.
  TINYTENSOR_NOINLINE void advance(Slot& slot, const detail::RawTensor& value, bool probe) const {
    for (Tensor<T>& tensor : slot.state) {
      if (detail::raw(tensor).strides == value.strides) continue;
      tensor = detail::typed<T>(detail::laid_out_like(detail::raw(tensor), value));
    }
    const detail::RawTensor& grad = slot.node->leaf->value;
    const NoGradGuard no_grad;
    apply({detail::typed<T>(value),
           grad.strides == value.strides ? detail::typed<T>(grad)
                                         : detail::typed<T>(laid_out_like(grad, value)),
           slot.state, slot.steps + 1},
          slot.group, probe);
    ++slot.steps;
  }

  [[nodiscard]] detail::StepPreview::State named_state(const Slot& slot) const {
    const std::span<const std::string_view> names = state_names(slot.group);
    detail::StepPreview::State state;
    for (std::size_t i = 0; slot.steps > 0 && i < std::min(names.size(), slot.state.size()); ++i) {
      state.emplace_back(names[i], detail::raw(slot.state[i]));
    }
    return state;
  }

  [[nodiscard]] detail::StepPreview preview(Slot slot, bool probe) const {
    detail::StepPreview preview;
    preview.parameter = slot.node;
    preview.steps_taken = slot.steps;
    preview.state = named_state(slot);
    describe(preview, slot.group, probe);
    if (!slot.has_grad()) return preview;
    preview.grad = slot.node->grad();
    preview.new_value = detail::clone(slot.node->value);
    for (Tensor<T>& tensor : slot.state) tensor = tensor.clone();
    prepare(slot);
    advance(slot, preview.new_value, probe);
    preview.new_state = named_state(slot);
    return preview;
  }

  template <class Loading>
  void plan_load(Loading& loading) {
    for (std::size_t group = 0; group < group_count(); ++group) {
      const std::string name = detail::text("param_groups.", group, ".lr");
      const double lr = loading.take_number(name, 0.0);
      if (!(lr >= 0)) loading.reject(name, detail::text("is ", lr, ", but must be at least 0"));
      loading.on_success([this, group, lr] { set_rate(group, lr); });
    }
    detail::List<Slot> loaded = slots_;
    for (std::size_t i = 0; i < loaded.size(); ++i) {
      Slot& slot = loaded[i];
      slot.steps = loading.take_count(detail::text("state.", i, ".step"));
      slot.state.clear();
      if (slot.steps == 0) continue;
      for (const std::string_view name : state_names(slot.group)) {
        slot.state.push_back(empty_like(detail::typed<T>(slot.node->value)));
        loading.copy_into(detail::raw(slot.state.back()), detail::text("state.", i, '.', name));
      }
    }
    loading.on_success([this, loaded]() mutable { slots_.swap(loaded); });
  }

  detail::List<Slot> slots_;
  /// Each group's learning rate when a schedule first took it over.
  detail::List<std::optional<double>> initial_rates_;
};

}  // namespace optim

namespace detail {

/// The library's way into an optimizer.
struct OptimizerAccess {
  template <class T>
  static List<NodePtr> parameters(const optim::Optimizer<T>& optimizer) {
    optimizer.check_options();
    List<NodePtr> all;
    for (const auto& slot : optimizer.slots_) all.push_back(slot.node);
    return all;
  }

  /// `place` is the parameter's among `parameters`.
  template <class T>
  static StepPreview preview(const optim::Optimizer<T>& optimizer, std::size_t place, bool probe) {
    return optimizer.preview(optimizer.slots_[place], probe);
  }

  template <class T>
  static void set_rate(optim::Optimizer<T>& optimizer, std::size_t group, double lr) {
    optimizer.set_rate(group, lr);
  }

  template <class T>
  static double initial_rate(optim::Optimizer<T>& optimizer, std::size_t group) {
    std::optional<double>& initial = optimizer.initial_rates_[group];
    if (!initial) initial = optimizer.rate(group);
    return *initial;
  }
};

/// What `step()` would do to each parameter, by the same code. It changes nothing.
template <class T>
std::vector<StepPreview> preview_step(const optim::Optimizer<T>& optimizer) {
  std::vector<StepPreview> all(OptimizerAccess::parameters(optimizer).size());
  for (std::size_t i = 0; i < all.size(); ++i)
    all[i] = OptimizerAccess::preview(optimizer, i, false);
  return all;
}

/// Describes an options struct: `name`, `check`, `state_names` and `python`.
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
    groups_.push_back(options);
  }

  /// A group's options, which may be changed between steps.
  [[nodiscard]] Options& options(std::size_t group = 0) { return groups_[this->checked(group)]; }
  [[nodiscard]] const Options& options(std::size_t group = 0) const {
    return groups_[this->checked(group)];
  }

 protected:
  /// The rule for one parameter. Override it to have `generate_test` check a kernel of your own.
  virtual void update(const optim::Update<T>& update, const Options& options) const = 0;

 private:
  [[nodiscard]] Options options_for(std::size_t group, bool probe) const {
    Options chosen = groups_[group];
    if (probe) chosen.lr = chosen.weight_decay = 0.1;
    return chosen;
  }

  void apply(const optim::Update<T>& one, std::size_t group, bool probe) const final {
    update(one, options_for(group, probe));
  }

  TINYTENSOR_COLD void describe(StepPreview& preview, std::size_t group, bool probe) const final {
    preview.torch_class = Method<Options>::name;
    preview.torch_options = Method<Options>::python(options_for(group, probe));
  }

  void check_options() const final {
    for (const Options& group : groups_) Method<Options>::check(group);
  }

  [[nodiscard]] std::span<const std::string_view> state_names(std::size_t group) const final {
    return Method<Options>::state_names(groups_[group]);
  }

  [[nodiscard]] double rate(std::size_t group) const final { return groups_[group].lr; }
  void set_rate(std::size_t group, double lr) final { groups_[group].lr = lr; }

  detail::List<Options> groups_;
};

}  // namespace detail
}  // namespace tinytensor
