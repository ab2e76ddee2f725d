// The optimizers: SGD, Adam and AdamW.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/backend/cpu/update.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/optim/grouped.hpp"

namespace tinytensor {
namespace optim {

/// The options of `SGD`.
struct SGDOptions {
  /// The learning rate.
  double lr = 1e-3;
  /// The share of the velocity that is kept at each step. With 0 none is stored.
  double momentum = 0;
  /// The share of each gradient but the first that is left out of the velocity.
  double dampening = 0;
  /// Adds this multiple of the weights to the gradient.
  double weight_decay = 0;
  /// Steps by `grad + momentum * velocity`. It needs a momentum, and no dampening.
  bool nesterov = false;
  /// Climbs the gradient instead of descending it.
  bool maximize = false;

  /// Whether every option is the same.
  bool operator==(const SGDOptions&) const = default;
};

/// The options of `Adam`.
struct AdamOptions {
  /// The learning rate.
  double lr = 1e-3;
  /// How much the running means of the gradient and of its square keep at each step.
  std::pair<double, double> betas = {0.9, 0.999};
  /// Added to the root of the mean square before dividing by it.
  double eps = 1e-8;
  /// Adds this multiple of the weights to the gradient.
  double weight_decay = 0;
  /// Divides by the largest mean square so far, not by the current one.
  bool amsgrad = false;
  /// Climbs the gradient instead of descending it.
  bool maximize = false;

  /// Whether every option is the same.
  bool operator==(const AdamOptions&) const = default;
};

/// The options of `AdamW`.
struct AdamWOptions {
  /// The learning rate.
  double lr = 1e-3;
  /// How much the running means of the gradient and of its square keep at each step.
  std::pair<double, double> betas = {0.9, 0.999};
  /// Added to the root of the mean square before dividing by it.
  double eps = 1e-8;
  /// Each step multiplies the weights by `1 - lr * weight_decay`.
  double weight_decay = 1e-2;
  /// Divides by the largest mean square so far, not by the current one.
  bool amsgrad = false;
  /// Climbs the gradient instead of descending it.
  bool maximize = false;

  /// Whether every option is the same.
  bool operator==(const AdamWOptions&) const = default;
};

}  // namespace optim

namespace detail {

template <class T, class Rule>
void launch_update(const optim::Update<T>& update, const Rule& rule) {
  typename kernel::Update<T, Rule>::Item item{
      rule, update.value.numel(), update.value.mutable_data(), update.grad.data(), {}};
  for (std::size_t i = 0; i < update.state.size(); ++i) {
    item.state[i] = update.state[i].mutable_data();
  }
  launch(update.value.device(), kernel::Update<T, Rule>{{&item, 1}});
}

template <>
struct Method<optim::SGDOptions> {
  using Options = optim::SGDOptions;
  static constexpr std::string_view name = "SGD";

  static void check(const Options& options) {
    check_not_negative(name, "lr", options.lr);
    check_not_negative(name, "momentum", options.momentum);
    check_not_negative(name, "dampening", options.dampening);
    check_not_negative(name, "weight_decay", options.weight_decay);
    detail::check(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
                  "SGD: nesterov needs a momentum, and no dampening");
  }

  static constexpr std::array<std::string_view, 1> state_names{"momentum_buffer"};
  static std::size_t state_count(const Options& options) { return options.momentum != 0 ? 1 : 0; }

  static void for_each_option(auto& options, const auto& visit) {
    visit("momentum", options.momentum);
    visit("dampening", options.dampening);
    visit("weight_decay", options.weight_decay);
    visit("nesterov", options.nesterov);
    visit("maximize", options.maximize);
  }

  static std::string python(const Options& options) {
    return text("lr=", options.lr, ", momentum=", options.momentum,
                ", dampening=", options.dampening, ", weight_decay=", options.weight_decay,
                options.nesterov ? ", nesterov=True" : "",
                options.maximize ? ", maximize=True" : "");
  }
};

/// `1 - beta^step` for both betas. Every parameter of a step asks for the same.
TINYTENSOR_NOINLINE inline std::pair<double, double> bias_corrections(
    std::pair<double, double> betas, std::int64_t step) {
  struct Answer {
    std::pair<double, double> betas;
    std::int64_t step = 0;
    std::pair<double, double> corrections;
  };
  static thread_local Answer last;
  if (step != last.step || betas != last.betas) {
    const auto power = static_cast<double>(step);
    last = {betas, step, {1 - std::pow(betas.first, power), 1 - std::pow(betas.second, power)}};
  }
  return last.corrections;
}

template <class Options>
requires std::same_as<Options, optim::AdamOptions> || std::same_as<Options, optim::AdamWOptions>
struct Method<Options> {
  static constexpr bool decoupled = std::same_as<Options, optim::AdamWOptions>;
  static constexpr std::string_view name = decoupled ? "AdamW" : "Adam";

  static void check(const Options& options) {
    const auto [beta1, beta2] = options.betas;
    check_not_negative(name, "lr", options.lr);
    detail::check(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, name,
                  ": betas must be at least 0 and below 1, but are ", beta1, " and ", beta2);
    check_not_negative(name, "eps", options.eps);
    check_not_negative(name, "weight_decay", options.weight_decay);
  }

  static constexpr std::array<std::string_view, 3> state_names{"exp_avg", "exp_avg_sq",
                                                               "max_exp_avg_sq"};
  static std::size_t state_count(const Options& options) { return options.amsgrad ? 3 : 2; }

  static void for_each_option(auto& options, const auto& visit) {
    visit("beta1", options.betas.first);
    visit("beta2", options.betas.second);
    visit("eps", options.eps);
    visit("weight_decay", options.weight_decay);
    visit("amsgrad", options.amsgrad);
    visit("maximize", options.maximize);
  }

  static std::string python(const Options& options) {
    // PyTorch refuses a beta that is spelled as an integer.
    const auto beta = [](double value) { return value == 0 ? "0.0" : text(value); };
    return text("lr=", options.lr, ", betas=(", beta(options.betas.first), ", ",
                beta(options.betas.second), "), eps=", options.eps,
                ", weight_decay=", options.weight_decay, options.amsgrad ? ", amsgrad=True" : "",
                options.maximize ? ", maximize=True" : "");
  }

  template <class T>
  static kernel::AdamRule<T> rule(const Options& options, std::int64_t step) {
    const auto [beta1, beta2] = options.betas;
    const auto [first, second] = bias_corrections(options.betas, step);
    return {.sign = T(options.maximize ? -1 : 1),
            .weight_decay = T(decoupled ? 0 : options.weight_decay),
            .kept = T(decoupled ? 1 - options.lr * options.weight_decay : 1),
            .beta1 = T(beta1),
            .intake1 = T(1 - beta1),
            .beta2 = T(beta2),
            .intake2 = T(1 - beta2),
            .step_size = T(options.lr / first),
            .correction = T(1 / std::sqrt(second)),
            .eps = T(options.eps),
            .amsgrad = options.amsgrad};
  }
};

}  // namespace detail

namespace optim {

/// Stochastic gradient descent, with momentum if asked for.
template <Floating T = float>
class SGD : public detail::Grouped<T, SGDOptions> {
 public:
  using detail::Grouped<T, SGDOptions>::Grouped;

 protected:
  void update(const Update<T>& one, const SGDOptions& options) const override {
    // The first gradient is the first velocity, undamped.
    detail::launch_update(
        one, detail::kernel::SgdRule<T>{.sign = T(options.maximize ? -1 : 1),
                                        .lr = T(options.lr),
                                        .weight_decay = T(options.weight_decay),
                                        .momentum = T(options.momentum),
                                        .intake = T(one.step == 1 ? 1 : 1 - options.dampening),
                                        .nesterov = options.nesterov});
  }
};

/// Adam. Its weight decay is added to the gradient.
template <Floating T = float>
class Adam : public detail::Grouped<T, AdamOptions> {
 public:
  using detail::Grouped<T, AdamOptions>::Grouped;

 protected:
  void update(const Update<T>& one, const AdamOptions& options) const override {
    detail::launch_update(one, detail::Method<AdamOptions>::rule<T>(options, one.step));
  }
};

/// Adam whose weight decay shrinks the weights directly.
template <Floating T = float>
class AdamW : public detail::Grouped<T, AdamWOptions> {
 public:
  using detail::Grouped<T, AdamWOptions>::Grouped;

 protected:
  void update(const Update<T>& one, const AdamWOptions& options) const override {
    detail::launch_update(one, detail::Method<AdamWOptions>::rule<T>(options, one.step));
  }
};

template <Floating T = float>
SGD(std::vector<Variable<T>>, SGDOptions = {}) -> SGD<T>;
template <Floating T = float>
Adam(std::vector<Variable<T>>, AdamOptions = {}) -> Adam<T>;
template <Floating T = float>
AdamW(std::vector<Variable<T>>, AdamWOptions = {}) -> AdamW<T>;

}  // namespace optim
}  // namespace tinytensor
