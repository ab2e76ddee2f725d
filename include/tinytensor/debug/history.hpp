// What the training monitor records.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tinytensor::debug {

/// One parameter at one step. The norms are Euclidean.
struct ParameterRecord {
  /// If the parameter has none, "parameter N" by its place in the optimizer.
  std::string name;
  /// Before the update.
  double weight_norm = 0;
  /// Zero if the parameter had no gradient.
  double grad_norm = 0;
  /// Of the change that the step makes to the weights.
  double update_norm = 0;

  /// The gradient's norm over the weight's.
  [[nodiscard]] double grad_ratio() const { return grad_norm == 0 ? 0 : grad_norm / weight_norm; }
  /// The update's norm over the weight's.
  [[nodiscard]] double update_ratio() const {
    return update_norm == 0 ? 0 : update_norm / weight_norm;
  }
};

/// What a `Monitor` measured in one step.
struct StepRecord {
  /// Counted from 1.
  std::int64_t step = 0;
  /// Before the update.
  double loss = 0;
  /// In the optimizer's order.
  std::vector<ParameterRecord> parameters;
};

/// Something wrong with a training run.
struct Finding {
  /// What is wrong; docs/training.md says when each is reported.
  enum class Kind : std::uint8_t {
    /// A parameter has never had a gradient, or has had none but zeros for `patience` steps.
    no_gradient,
    /// A step changes no parameter.
    no_change,
    /// An output stays the same for `patience` steps, although the weights move.
    stuck_outputs,
    /// A parameter's shape changed, or an output's in more than its batch size.
    changed_shape,
    /// A gradient still holds the last step's.
    never_zeroed,
    /// The first NaN or infinity in the loss, a weight, a gradient or an update.
    non_finite,
    /// The loss had fallen, and has turned and stayed high.
    diverged,
  };

  /// For a program to act on; `message` is for people.
  Kind kind;
  /// Where the trouble began, which may be before it was noticed.
  std::int64_t step;
  /// The parameter, output or op; empty if it concerns the whole model.
  std::string name;
  /// The finding as it is printed.
  std::string message;
};

}  // namespace tinytensor::debug
