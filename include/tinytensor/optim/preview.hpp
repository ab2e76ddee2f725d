// An optimizer's next step, worked out on copies, for the monitor and for generate_test.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tinytensor/core/list.hpp"
#include "tinytensor/optim/optimizer.hpp"

namespace tinytensor::detail {

/// One parameter's next step.
struct StepPreview {
  using State = List<NamedTensor>;

  NodePtr parameter;
  /// A script makes the same optimizer with `torch_class([parameters], torch_options)`. Both are
  /// empty if the optimizer does not say how PyTorch spells its step.
  std::string torch_class, torch_options;
  /// For a probe, the options that it changed, as a JSON object.
  std::string overrides;
  std::int64_t steps_taken = 0;
  /// Both undefined if the parameter has no gradient, and so is skipped.
  RawTensor grad, new_value;
  /// Under PyTorch's names. `state` is empty before the first step.
  State state, new_state;
};

/// The parameters of all groups. Throws unless a step can be taken.
List<NodePtr> parameter_nodes(const optim::OptimizerBase& optimizer);

/// Throws unless the optimizer says how PyTorch spells its step. `caller` begins the message.
void require_torch_spelling(const optim::OptimizerBase& optimizer,
                            const char* caller = "generate_test");

/// What `step()` would do to the parameter at `index` of `parameter_nodes`, by the same code. It
/// changes nothing. A probe has a learning rate and a weight decay of 0.1, because the usual ones
/// move a weight by so little that a fault would hide in its rounding.
StepPreview preview_step(const optim::OptimizerBase& optimizer, std::size_t index, bool probe);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/optim/preview.ipp"
#endif
