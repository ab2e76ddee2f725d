// A physics-informed network for Burgers' equation, u_t + u u_x = nu u_xx, and a known solution.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tinytensor.hpp>
#include <vector>

namespace burgers {

namespace tt = tinytensor;
namespace nn = tt::nn;
using tt::None;
using tt::Slice;
// L-BFGS works with small differences between gradients, which float would round away.
using Tensor = tt::Tensor<double>;
using Variable = tt::Variable<double>;

inline constexpr double true_nu = 0.05;

/// The derivative of each row of `y` by the same row of `x`. It can be differentiated again.
inline Variable gradient(const Variable& y, const Variable& x) {
  return tt::grad(y, x, {.grad_outputs = tt::ones_like(y), .create_graph = true})[0];
}

/// Evenly spaced points (x, t), one in each row.
inline Tensor grid(int columns, int rows) {
  const auto [x, t] = tt::unpack<2>(
      tt::meshgrid({tt::linspace<double>(-1, 1, columns), tt::linspace<double>(0, 1, rows)}));
  return tt::hstack({x.flatten()[{Slice(), None}], t.flatten()[{Slice(), None}]});
}

/// A front that moves to the right, and is the steeper the lower the viscosity is.
inline Tensor exact(const Tensor& points) {
  const auto [x, t] = tt::unpack<2>(points.chunk(2, 1));
  return 0.5 - 0.5 * tt::tanh((x - 0.5 * t) / (4 * true_nu));
}

struct Pinn : nn::Module<double> {
  Variable low = register_buffer("low", tt::tensor<double>({-1, 0}));
  Variable high = register_buffer("high", tt::tensor<double>({1, 1}));
  Variable log_nu = register_parameter("log_nu", tt::tensor<double>({std::log(0.5)}));
  nn::Sequential<double> net = register_module("net", nn::Sequential<double>());

  explicit Pinn(const std::vector<std::int64_t>& layers) {
    for (std::size_t i = 0; i + 1 < layers.size(); ++i) {
      if (i > 0) net.add_module("tanh_" + std::to_string(i), nn::Tanh<double>());
      net.add_module("layer_" + std::to_string(i), nn::Linear<double>(layers[i], layers[i + 1]));
    }
    apply([](nn::Linear<double>& layer) {
      nn::init::xavier_normal_(layer.weight.value(), nn::init::calculate_gain("tanh"));
      layer.bias.value().fill_(0);
    });
  }

  [[nodiscard]] Variable solution(const Variable& points) const {
    return net(2 * (points - low) / (high - low) - 1);
  }

  /// How far the network is from obeying the equation, at each point.
  [[nodiscard]] Variable residual(const Variable& x, const Variable& t) const {
    const auto u = solution(tt::cat({x, t}, 1));
    const auto u_t = tt::grad(u.sum(), t, {.create_graph = true})[0];
    const auto u_x = gradient(u, x);
    const auto u_xx = gradient(u_x, x);
    return u_t + u * u_x - tt::exp(log_nu) * u_xx;
  }

  Variable operator()(const Variable& x, const Variable& t, const Variable& sensors,
                      const Variable& readings) const {
    const auto misfit = nn::MSELoss<double>()(solution(sensors), readings);
    return misfit + tt::mean(residual(x, t).pow(2));
  }
};

}  // namespace burgers
