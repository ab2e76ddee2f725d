// Muon: momentum for matrices, made nearly orthogonal before each step.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tinytensor/optim/optimizer.hpp"

namespace tinytensor::optim {

/// The options of `Muon`.
struct MuonOptions {
  /// The learning rate.
  double lr = 1e-3;
  /// Each step multiplies the weights by `1 - lr * weight_decay`.
  double weight_decay = 0.1;
  /// How much the running mean of the gradient keeps at each step.
  double momentum = 0.95;
  /// Blends the gradient into that mean once more, for this step only.
  bool nesterov = true;
  /// Each iteration turns a singular value `s` into `a s + b s^3 + c s^5`.
  std::array<double, 3> ns_coefficients = {3.4445, -4.7750, 2.0315};
  /// The smallest norm by which the momentum is divided.
  double eps = 1e-7;
  /// The number of Newton-Schulz iterations, below 100.
  std::int64_t ns_steps = 5;
  /// Scales the rate by the matrix's shape: "original" by `sqrt(max(1, rows / columns))`, and
  /// "match_rms_adamw" by `0.2 sqrt(max(rows, columns))`.
  std::string adjust_lr_fn = "original";

  /// Names the optimizer, its options and its state.
  void describe(Description& description);
  /// Throws if an option is invalid.
  void check() const;
};

/// Steps along the momentum with its singular values brought near 1. Every parameter must be a
/// matrix, so give biases and norms to another optimizer. PyTorch iterates in bfloat16, and this in
/// `T`, so their steps differ by that rounding.
template <Floating T = float>
class Muon : public OptimizerWith<T, MuonOptions> {
 public:
  /// The parameters and options become group 0.
  explicit Muon(const std::vector<Variable<T>>& parameters, const MuonOptions& options = {});

  /// Adds matrices that have options of their own.
  void add_param_group(const std::vector<Variable<T>>& parameters, const MuonOptions& options);

 protected:
  void update(const Update<T>& one, const MuonOptions& options) const override;
};

}  // namespace tinytensor::optim

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/optim/muon.ipp"
#endif
