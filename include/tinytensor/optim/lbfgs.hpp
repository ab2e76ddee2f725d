// L-BFGS: a quasi-Newton method that evaluates the loss several times in a step.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "tinytensor/optim/optimizer.hpp"

namespace tinytensor {
namespace optim {

/// The options of `LBFGS`.
struct LBFGSOptions {
  /// The length of each move, or with a line search the first that is tried.
  double lr = 1;
  /// The most moves in one `step`.
  std::int64_t max_iter = 20;
  /// A `step` ends once it has called the closure this often. By default, `max_iter * 5 / 4`.
  std::optional<std::int64_t> max_eval = {};
  /// A `step` ends when no element of the gradient is larger.
  double tolerance_grad = 1e-7;
  /// A `step` ends when the loss or the parameters change by less.
  double tolerance_change = 1e-9;
  /// How many past moves are kept. Each takes twice the memory of the parameters.
  std::int64_t history_size = 100;
  /// "strong_wolfe", or empty for no line search.
  std::string line_search_fn = {};

  /// Names the optimizer and its options.
  void describe(Description& description);
  /// Throws if an option is invalid.
  void check() const;
};

}  // namespace optim

namespace detail {

/// Refers to a closure of any class.
template <class T>
struct LossFunction {
  void* closure;
  Variable<T> (*call)(void* closure);
};

/// What L-BFGS remembers. Each tensor has the elements of all parameters, one after another.
template <class T>
struct Curvature {
  /// A past move, how it changed the gradient, and the dot product of the two.
  struct Move {
    Tensor<T> step, change;
    double product = 0;
  };

  /// The oldest first.
  std::vector<Move> moves;
  /// The last move, and the gradient before it. They are undefined before the first.
  Tensor<T> last_step, last_gradient;
};

}  // namespace detail

namespace optim {

/// Limited-memory BFGS, for a smooth loss over the whole data set. It has one parameter group.
template <Floating T = float>
class LBFGS : public OptimizerWith<T, LBFGSOptions> {
 public:
  /// The parameters are treated as one vector.
  explicit LBFGS(const std::vector<Variable<T>>& parameters, const LBFGSOptions& options = {})
      : OptimizerWith<T, LBFGSOptions>(parameters, options) {}

  void add_param_group(const std::vector<Variable<T>>&, const LBFGSOptions&) = delete;

  /// Makes up to `max_iter` moves. `closure()` must zero the gradients, compute the loss, call
  /// `backward()` on it and return it. The result is the loss before the first move, detached.
  template <std::invocable Closure>
  Variable<T> step(Closure closure) {
    static_assert(std::convertible_to<std::invoke_result_t<Closure&>, Variable<T>>,
                  "the closure must return the loss");
    return minimise(
        {&closure, [](void* held) -> Variable<T> { return (*static_cast<Closure*>(held))(); }});
  }

 private:
  Variable<T> minimise(const detail::LossFunction<T>& function);

  /// Throws: a step through the base class, as a monitor takes, has no closure.
  void update(const Update<T>& one, const LBFGSOptions& options) const override;
  void save_joint_state(StateDict& state) const override;
  void plan_joint_state(detail::Loading& loading) override;

  detail::Curvature<T> curvature_;
};

}  // namespace optim
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/optim/lbfgs.ipp"
#endif
