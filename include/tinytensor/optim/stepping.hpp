// Gets parameters and their state ready for an optimizer's rule. Only .ipp files include it.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/optim/optimizer.hpp"
#include "tinytensor/optim/optimizer_state.hpp"

namespace tinytensor::detail {

/// Throws unless a step can be taken with these options.
inline void check_options(const OptimizerState& optimizer, GroupOptions& options) {
  check_not_negative(optimizer.name, "lr", options.lr());
  options.validate();
}

/// Uninitialised elements with the type, shape, device and memory order of `model`.
inline RawTensor allocate_like(const RawTensor& model) {
  return RawTensor::allocate(model.dtype, model.shape,
                             dense_strides_like(model.shape, model.strides), model.device());
}

inline RawTensor zeros_like_parameter(const RawTensor& value) {
  return visit_floating(value.dtype, [&]<class T>() { return raw(zeros_like(typed<T>(value))); });
}

/// Makes the state that the options use, sets aside the rest, and moves it to the parameter's
/// device.
inline void prepare_state(OptimizedParameter& parameter, const optim::Description& description) {
  const List<StateField>& fields = DescriptionAccess::state(description);
  const RawTensor& value = parameter.node->value;
  bool had_state = false;
  bool has_state = false;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    RawTensor& tensor = parameter.state[i];
    RawTensor& paused = parameter.paused[i];
    had_state = had_state || tensor.defined() || paused.defined();
    has_state = has_state || fields[i].used;
    if (fields[i].used ? paused.defined() : tensor.defined()) std::swap(tensor, paused);
    if (fields[i].used && !tensor.defined()) tensor = zeros_like_parameter(value);
    RawTensor& kept = fields[i].used ? tensor : paused;
    if (kept.defined() && kept.device() != value.device()) kept = to_device(kept, value.device());
  }
  // A momentum that is switched on later starts as it would have at the first step.
  if (has_state && !had_state) parameter.steps = 0;
}

/// `tensor` itself, or a copy, with the device and strides of the dense tensor `model`.
inline RawTensor laid_out_like(const RawTensor& tensor, const RawTensor& model) {
  const RawTensor moved = to_device(tensor, model.device());
  return same_layout(model.shape, moved.strides, model.strides)
             ? moved
             : copy_with_strides(moved, model.strides);
}

/// The arguments of a prepared parameter's next update. `value` and `grad` are the parameter's, or
/// copies of them, and `value` is dense.
inline RawUpdate next_update(OptimizedParameter& parameter, const RawTensor& value,
                             const RawTensor& grad) {
  std::size_t used = 0;
  for (std::size_t i = 0; i < parameter.state.size(); ++i) {
    RawTensor& tensor = parameter.state[i];
    if (!tensor.defined()) continue;
    if (tensor.strides != value.strides) tensor = laid_out_like(tensor, value);
    used = i + 1;
  }
  return {value,
          grad.strides == value.strides ? grad : laid_out_like(grad, value),
          {parameter.state.data(), used},
          parameter.steps + 1};
}

/// Applies the rule to one prepared parameter, with the arguments of `next_update`.
inline void update_one(const optim::OptimizerBase& optimizer, const GroupOptions& options,
                       OptimizedParameter& parameter, const RawTensor& value,
                       const RawTensor& grad) {
  const RawUpdate update = next_update(parameter, value, grad);
  OptimizerAccess::update_all(optimizer, {&update, 1}, options);
  ++parameter.steps;
}

/// Updates the parameters of one group that have a gradient.
///
/// Those on one GPU go together, because a launch there costs as much as a small update. On the CPU
/// each goes alone, so that at most one reordered copy of a gradient exists at a time.
inline void update_group(const optim::OptimizerBase& optimizer, const GroupOptions& options,
                         std::span<OptimizedParameter> parameters) {
  List<RawUpdate> waiting;
  List<std::size_t> their_places;
  const auto update_waiting = [&] {
    OptimizerAccess::update_all(optimizer, waiting, options);
    for (const std::size_t place : their_places) ++parameters[place].steps;
    waiting.clear();
    their_places.clear();
  };
  for (std::size_t place = 0; place < parameters.size(); ++place) {
    OptimizedParameter& parameter = parameters[place];
    if (!parameter.has_grad()) continue;
    const RawTensor& value = parameter.node->value;
    const RawTensor& grad = parameter.node->leaf->value;
    if (!value.is_dense()) {
      const RawTensor dense = clone(value);
      update_one(optimizer, options, parameter, dense, grad);
      overwrite(value, dense);
    } else if (value.device().is_cpu()) {
      update_one(optimizer, options, parameter, value, grad);
    } else {
      if (!waiting.empty() && waiting.back().value.device() != value.device()) update_waiting();
      waiting.push_back(next_update(parameter, value, grad));
      their_places.push_back(place);
    }
  }
  if (!waiting.empty()) update_waiting();
}

}  // namespace tinytensor::detail
