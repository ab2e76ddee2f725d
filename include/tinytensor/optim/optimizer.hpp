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
#include "tinytensor/optim/link.hpp"
#include "tinytensor/optim/saved_state.hpp"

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
  /// 1 for the parameter's first update, and again for SGD's first with a momentum.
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
  virtual ~Optimizer() { leave(); }

  /// Updates every parameter that has a gradient.
  void step() {
    const detail::Timed timed("optimizer", "step");
    check_ready();
    note_options();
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
    check_parameters();
    for (const Slot& slot : slots_) {
      if (slot.node->leaf) slot.node->set_grad({});
    }
  }

  /// The parameters of all groups.
  [[nodiscard]] std::vector<Variable<T>> parameters() const {
    check_parameters();
    std::vector<Variable<T>> all;
    all.reserve(slots_.size());
    for (const Slot& slot : slots_) all.push_back(detail::variable<T>(slot.node));
    return all;
  }

  /// The number of parameter groups.
  [[nodiscard]] std::size_t group_count() const {
    check_not_moved();
    return initial_rates_.size();
  }

  /// A group's learning rate.
  [[nodiscard]] double lr(std::size_t group = 0) const { return rate(checked(group)); }

  /// Sets the learning rate of every group.
  void set_lr(double lr) {
    detail::check_not_negative("set_lr", "lr", lr);
    for (std::size_t group = 0; group < group_count(); ++group) set_rate(group, lr);
  }

  /// Each parameter's step count and state, by its position; each group's learning rate, and its
  /// other options if they have changed since the first step.
  [[nodiscard]] StateDict state_dict() const {
    check_parameters();
    return detail::SavedState<Optimizer>::of(*this);
  }

  /// Copies a state in. If any of it does not fit, the error lists it all and nothing changes.
  void load_state_dict(const StateDict& state) { detail::load_state(*this, state); }

 protected:
  /// An optimizer with no parameters yet.
  Optimizer() : whereabouts_(new detail::Whereabouts<Optimizer>) { whereabouts_->optimizer = this; }
  /// Schedules and monitors follow an optimizer that is moved. Any use of the old one throws.
  Optimizer(Optimizer&& other) noexcept { take_over(other); }
  /// As the move constructor. The schedules and monitors that this one had throw at their next use.
  Optimizer& operator=(Optimizer&& other) noexcept {
    if (this != &other) take_over(other);
    return *this;
  }

 private:
  friend detail::LoadAccess;
  friend detail::OptimizerAccess;
  friend detail::SavedState<Optimizer>;
  template <Floating, class>
  friend class detail::Grouped;

  struct Slot {
    detail::NodePtr node;
    std::size_t group = 0;
    std::int64_t steps = 0;
    /// As in PyTorch, it is kept while the option that uses it is switched off.
    detail::List<Tensor<T>> state;
    std::uint64_t held_since = detail::next_ticket();

    [[nodiscard]] bool has_grad() const { return node->leaf && node->leaf->value.defined(); }
  };

  // With `probe`, the learning rate and weight decay are large enough for a check to see them.
  virtual void apply(const Update<T>& update, std::size_t group, bool probe) const = 0;
  virtual void describe(detail::StepPreview& preview, std::size_t group, bool probe) const = 0;
  virtual void check_options() const = 0;
  [[nodiscard]] virtual std::string_view method_name() const = 0;
  /// The names of all the state that the method can have. A step uses the first `state_count`.
  [[nodiscard]] virtual std::span<const std::string_view> state_names() const = 0;
  [[nodiscard]] virtual std::size_t state_count(std::size_t group) const = 0;
  [[nodiscard]] virtual double rate(std::size_t group) const = 0;
  virtual void set_rate(std::size_t group, double lr) = 0;

  // The options other than the rate, for the saved state. No values stand for those that the group
  // had at its first step.
  using OptionValues = std::span<const detail::OptionValue>;
  virtual void note_options() = 0;
  [[nodiscard]] virtual bool options_changed(std::size_t group) const = 0;
  [[nodiscard]] virtual detail::List<detail::OptionValue> option_values(
      std::size_t group) const = 0;
  /// The state that every parameter which has stepped must have. Throws if an option is invalid.
  [[nodiscard]] virtual std::size_t state_count_after_load(std::size_t group,
                                                           OptionValues values) const = 0;
  virtual void load_options(std::size_t group, OptionValues values) = 0;

  void leave() noexcept {
    if (whereabouts_) whereabouts_->optimizer = nullptr;
  }

  void take_over(Optimizer& other) noexcept {
    leave();
    slots_ = std::move(other.slots_);
    initial_rates_ = std::move(other.initial_rates_);
    whereabouts_ = std::move(other.whereabouts_);
    if (whereabouts_) whereabouts_->optimizer = this;
  }

  void check_not_moved() const {
    detail::check(whereabouts_ != nullptr,
                  "optimizer: it was moved from; use the one it was moved to");
  }

  /// Throws unless a step can be taken.
  TINYTENSOR_NOINLINE void check_parameters() const {
    check_not_moved();
    for (const Slot& slot : slots_) slot.node->require_not_replaced("optimizer", slot.held_since);
  }

  void check_ready() const {
    check_parameters();
    check_options();
  }

  [[nodiscard]] detail::List<detail::NodePtr> nodes() const {
    detail::List<detail::NodePtr> all;
    for (const Slot& slot : slots_) all.push_back(slot.node);
    return all;
  }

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
    if (const std::size_t count = state_count(slot.group); count > slot.state.size()) {
      // A momentum that is switched on later starts as it would have at the first step.
      if (slot.state.empty()) slot.steps = 0;
      slot.state.resize(count);
    }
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
           {slot.state.data(), state_count(slot.group)},
           slot.steps + 1},
          slot.group, probe);
    ++slot.steps;
  }

  [[nodiscard]] detail::StepPreview::State named_state(const Slot& slot, std::size_t count) const {
    detail::StepPreview::State state;
    for (std::size_t i = 0; slot.steps > 0 && i < std::min(count, slot.state.size()); ++i) {
      state.emplace_back(state_names()[i], detail::raw(slot.state[i]));
    }
    return state;
  }

  [[nodiscard]] detail::StepPreview preview(Slot slot, bool probe) const {
    detail::StepPreview preview;
    preview.parameter = slot.node;
    preview.torch_class = method_name();
    describe(preview, slot.group, probe);
    if (slot.has_grad()) prepare(slot);
    preview.steps_taken = slot.steps;
    preview.state = named_state(slot, state_count(slot.group));
    if (!slot.has_grad()) return preview;
    preview.grad = slot.node->grad();
    preview.new_value = detail::clone(slot.node->value);
    for (Tensor<T>& tensor : slot.state) tensor = tensor.clone();
    advance(slot, preview.new_value, probe);
    preview.new_state = named_state(slot, state_count(slot.group));
    return preview;
  }

  template <class Loading>
  void plan_load(Loading& loading) {
    check_parameters();
    detail::SavedState<Optimizer>::plan_load(*this, loading);
  }

  detail::List<Slot> slots_;
  /// Each group's learning rate when a schedule first took it over.
  detail::List<std::optional<double>> initial_rates_;
  /// Null once it was moved from.
  detail::Shared<detail::Whereabouts<Optimizer>> whereabouts_;
};

}  // namespace optim

namespace detail {

/// The library's way into an optimizer.
struct OptimizerAccess {
  template <class T>
  static List<NodePtr> parameters(const optim::Optimizer<T>& optimizer) {
    optimizer.check_ready();
    return optimizer.nodes();
  }

  template <class T>
  static OptimizerLink<optim::Optimizer<T>> link(const char* holder,
                                                 optim::Optimizer<T>& optimizer) {
    optimizer.check_not_moved();
    return {holder, optimizer.whereabouts_};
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

}  // namespace detail
}  // namespace tinytensor
