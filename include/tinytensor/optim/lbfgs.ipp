// Defines what lbfgs.hpp declares.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "tinytensor/ops/ops.hpp"
#include "tinytensor/optim/lbfgs.hpp"
#include "tinytensor/optim/line_search.hpp"
#include "tinytensor/optim/stepping.hpp"

namespace tinytensor {
namespace detail {

template <class T>
double dot_product(const Tensor<T>& a, const Tensor<T>& b) {
  return sum(a * b).item();
}

template <class T>
double largest_size(const Tensor<T>& x) {
  return x.numel() == 0 ? 0 : amax(abs(x)).item();
}

/// The loss as a function of one vector, which holds all parameters and lies on the first's device.
template <class T>
class FlatLoss {
 public:
  using Point = LinePoint<Tensor<T>>;

  FlatLoss(std::vector<Variable<T>> parameters, LossFunction<T> function)
      : parameters_(std::move(parameters)), function_(function) {}

  [[nodiscard]] Tensor<T> position() const {
    return gathered([](const Variable<T>& parameter) { return parameter.value(); });
  }

  void move_to(const Tensor<T>& position) const {
    Index first = 0;
    for (const Variable<T>& parameter : parameters_) {
      const Tensor<T> part = narrow(position, 0, first, parameter.numel());
      copy_(parameter.value(), reshape(part, parameter.shape()));
      first += parameter.numel();
    }
  }

  /// The loss and the gradient at the present position.
  Point evaluate() {
    ++evaluations_;
    Point point;
    {
      const GradModeGuard gradients(true);
      const Variable<T> loss = function_.call(function_.closure);
      check(loss.defined() && loss.numel() == 1, "LBFGS: the closure must return a single loss");
      point.loss = loss.item();
    }
    point.gradient = gathered([](const Variable<T>& parameter) {
      return parameter.grad().defined() ? parameter.grad() : zeros_like(parameter);
    });
    return point;
  }

  [[nodiscard]] Index evaluations() const { return evaluations_; }

  /// Goes from `here` to a good point along `direction`, and returns that.
  Point search(const Point& here, const Tensor<T>& direction, double first_length, Index trials) {
    const Tensor<T> origin = position();
    const auto at = [&](double length) {
      move_to(origin + length * direction);
      Point point = evaluate();
      point.length = length;
      point.slope = dot_product(point.gradient, direction);
      return point;
    };
    const double resolution = 1e-9 / largest_size(direction);
    Point found = WolfeSearch(here, at, trials, resolution).run(first_length);
    move_to(origin + found.length * direction);
    return found;
  }

 private:
  template <class Part>
  [[nodiscard]] Tensor<T> gathered(const Part& part_of) const {
    std::vector<Tensor<T>> parts;
    parts.reserve(parameters_.size());
    for (const Variable<T>& parameter : parameters_) {
      parts.push_back(flatten(part_of(parameter)).to(parameters_[0].device()));
    }
    return cat(parts, 0);
  }

  std::vector<Variable<T>> parameters_;
  LossFunction<T> function_;
  Index evaluations_ = 0;
};

/// Adds the last move, which has led to `gradient`, unless the loss does not curve upwards along
/// it.
template <class T>
void learn_from_last_move(Curvature<T>& known, const Tensor<T>& gradient, Index history_size) {
  const Tensor<T> change = gradient - known.last_gradient;
  const double product = dot_product(change, known.last_step);
  if (product > 1e-10) known.moves.push_back({known.last_step, change, product});
  while (std::ssize(known.moves) > history_size) known.moves.erase(known.moves.begin());
}

/// Minus the gradient, times the inverse Hessian that the moves imply: the two-loop recursion.
template <class T>
Tensor<T> newton_direction(const Curvature<T>& known, const Tensor<T>& gradient) {
  const auto& moves = known.moves;
  Tensor<T> direction = -gradient;
  if (moves.empty()) return direction;
  List<double> shares(moves.size());
  for (std::size_t i = moves.size(); i-- > 0;) {
    shares[i] = dot_product(moves[i].step, direction) / moves[i].product;
    direction = direction - shares[i] * moves[i].change;
  }
  const auto& latest = moves.back();
  direction = direction * (latest.product / dot_product(latest.change, latest.change));
  for (std::size_t i = 0; i < moves.size(); ++i) {
    const double back = dot_product(moves[i].change, direction) / moves[i].product;
    direction = direction + (shares[i] - back) * moves[i].step;
  }
  return direction;
}

template <class T>
void move_to_device(Curvature<T>& known, Device device) {
  if (!known.last_step.defined()) return;
  known.last_step = known.last_step.to(device);
  known.last_gradient = known.last_gradient.to(device);
  for (auto& move : known.moves)
    move = {move.step.to(device), move.change.to(device), move.product};
}

}  // namespace detail

namespace optim {

TINYTENSOR_DEFINE void LBFGSOptions::describe(Description& description) {
  description.name = "LBFGS";
  description.option("max_iter", max_iter);
  description.option("tolerance_grad", tolerance_grad);
  description.option("tolerance_change", tolerance_change);
  description.option("history_size", history_size);
}

TINYTENSOR_DEFINE void LBFGSOptions::check() const {
  detail::check(max_iter > 0 && max_eval.value_or(1) > 0 && history_size > 0,
                "LBFGS: max_iter, max_eval and history_size must be positive");
  detail::check(line_search_fn.empty() || line_search_fn == "strong_wolfe",
                "LBFGS: line_search_fn is \"", line_search_fn, R"(", not "strong_wolfe" or empty)");
}

template <Floating T>
Variable<T> LBFGS<T>::minimise(const detail::LossFunction<T>& function) {
  detail::check(this->group_count() == 1, "LBFGS: it takes only one group of parameters");
  detail::check_options(*detail::OptimizerAccess::state(*this));
  const LBFGSOptions options = this->options();
  const std::int64_t max_eval = options.max_eval.value_or(options.max_iter + options.max_iter / 4);
  const NoGradGuard no_grad;
  detail::FlatLoss<T> loss(this->parameters(), function);
  auto here = loss.evaluate();
  const Variable<T> first_loss = full<T>({}, here.loss, here.gradient.device());
  detail::move_to_device(curvature_, here.gradient.device());

  for (std::int64_t move = 1; !(detail::largest_size(here.gradient) <= options.tolerance_grad);
       ++move) {
    double length = options.lr;
    if (curvature_.last_step.defined()) {
      detail::learn_from_last_move(curvature_, here.gradient, options.history_size);
    } else {
      // Nothing is known of the curvature yet, so the first move is kept short.
      length *= std::min(1.0, 1.0 / sum(abs(here.gradient)).item());
    }
    const Tensor<T> direction = detail::newton_direction(curvature_, here.gradient);
    curvature_.last_gradient = here.gradient;
    curvature_.last_step = length * direction;
    here.length = 0;
    here.slope = detail::dot_product(here.gradient, direction);
    if (here.slope > -options.tolerance_change) break;

    const double loss_before = here.loss;
    if (options.line_search_fn.empty()) {
      loss.move_to(loss.position() + curvature_.last_step);
      // After the last move, the next step's first evaluation will do.
      if (move < options.max_iter) here = loss.evaluate();
    } else {
      here = loss.search(here, direction, length, max_eval - loss.evaluations());
      curvature_.last_step = here.length * direction;
    }
    if (move == options.max_iter || loss.evaluations() >= max_eval ||
        detail::largest_size(curvature_.last_step) <= options.tolerance_change ||
        std::abs(here.loss - loss_before) < options.tolerance_change) {
      break;
    }
  }
  return first_loss.detach();
}

template <Floating T>
void LBFGS<T>::update(const Update<T>& /*one*/, const LBFGSOptions& /*options*/) const {
  detail::fail("LBFGS: a step needs a closure that computes the loss; call step(closure) on the ",
               "LBFGS itself");
}

template <Floating T>
void LBFGS<T>::save_joint_state(StateDict& state) const {
  if (!curvature_.last_step.defined()) return;
  state.set("history.last_step", curvature_.last_step);
  state.set("history.last_gradient", curvature_.last_gradient);
  detail::put_number(state, "history.size", static_cast<std::int64_t>(curvature_.moves.size()));
  for (std::size_t i = 0; i < curvature_.moves.size(); ++i) {
    const auto& move = curvature_.moves[i];
    state.set(detail::text("history.", i, ".step"), move.step);
    state.set(detail::text("history.", i, ".change"), move.change);
    detail::put_number(state, detail::text("history.", i, ".product"), move.product);
  }
}

template <Floating T>
void LBFGS<T>::plan_joint_state(detail::Loading& loading) {
  std::int64_t count = 0;
  for (const Variable<T>& parameter : this->parameters()) count += parameter.numel();
  const auto take = [&](const std::string& name) {
    const detail::RawTensor found = loading.take(name, detail::dtype_of<T>, {count});
    return found.defined() ? detail::typed<T>(found).clone() : Tensor<T>();
  };
  detail::Curvature<T> loaded;
  if (loading.has("history.size")) {
    loaded.last_step = take("history.last_step");
    loaded.last_gradient = take("history.last_gradient");
    const std::int64_t size = loading.take_count("history.size");
    for (std::int64_t i = 0; i < size; ++i) {
      const std::string prefix = detail::text("history.", i);
      loaded.moves.push_back({take(prefix + ".step"), take(prefix + ".change"),
                              loading.take_number(prefix + ".product", 1.0)});
      // The load fails anyway, and a damaged size must not keep this loop going.
      if (!loaded.moves.back().step.defined()) break;
    }
  }
  loading.on_success([this, loaded]() mutable { curvature_ = std::move(loaded); });
}

}  // namespace optim
}  // namespace tinytensor
