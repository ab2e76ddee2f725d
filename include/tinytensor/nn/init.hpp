// Sets the first values of parameters, as torch.nn.init does.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/autograd/variable.hpp"

namespace tinytensor {
namespace detail {

/// PyTorch's default for most layers: uniform within 1 / sqrt(fan_in).
template <class T>
Tensor<T> default_weights(const Shape& shape, Index fan_in);

/// The inputs of one output (`dim` 1) or the outputs of one input (`dim` 0).
double fan(std::string_view op, const Shape& weight, int dim);

}  // namespace detail

namespace nn::init {

/// Sets every element to `value`.
template <Floating T>
void constant_(const Variable<T>& parameter, double value);

/// Sets every element to 0.
template <Floating T>
void zeros_(const Variable<T>& parameter) {
  constant_(parameter, 0);
}

/// Sets every element to 1.
template <Floating T>
void ones_(const Variable<T>& parameter) {
  constant_(parameter, 1);
}

/// Draws uniformly between `low` and `high`.
template <Floating T>
void uniform_(const Variable<T>& parameter, double low = 0, double high = 1);

/// Draws from a normal distribution.
template <Floating T>
void normal_(const Variable<T>& parameter, double mean = 0, double deviation = 1);

/// Glorot's rule: uniform, with variance `2 gain^2 / (fan_in + fan_out)`.
template <Floating T>
void xavier_uniform_(const Variable<T>& weight, double gain = 1) {
  const double fans = detail::fan("xavier_uniform_", weight.shape(), 0) +
                      detail::fan("xavier_uniform_", weight.shape(), 1);
  const double bound = gain * std::sqrt(6 / fans);
  uniform_(weight, -bound, bound);
}

/// He's rule before a leaky ReLU of slope `a`: uniform, with variance `2 / ((1 + a^2) fan_in)`.
template <Floating T>
void kaiming_uniform_(const Variable<T>& weight, double a = 0) {
  const double bound =
      std::sqrt(6 / ((1 + a * a) * detail::fan("kaiming_uniform_", weight.shape(), 1)));
  uniform_(weight, -bound, bound);
}

/// As `kaiming_uniform_`, from a normal distribution.
template <Floating T>
void kaiming_normal_(const Variable<T>& weight, double a = 0) {
  normal_(weight, 0,
          std::sqrt(2 / ((1 + a * a) * detail::fan("kaiming_normal_", weight.shape(), 1))));
}

/// As `xavier_uniform_`, from a normal distribution.
template <Floating T>
void xavier_normal_(const Variable<T>& weight, double gain = 1) {
  const double fans = detail::fan("xavier_normal_", weight.shape(), 0) +
                      detail::fan("xavier_normal_", weight.shape(), 1);
  normal_(weight, 0, gain * std::sqrt(2 / fans));
}

/// The gain that keeps a signal's variance through a nonlinearity: "linear", a convolution such as
/// "conv2d", "sigmoid", "tanh", "relu", "leaky_relu" with that slope, or "selu".
double calculate_gain(std::string_view nonlinearity, double negative_slope = 0.01);

/// The options of `kaiming_uniform_` and `kaiming_normal_`.
struct KaimingOptions {
  /// The slope of a "leaky_relu".
  double a = 0;
  /// "fan_in" keeps the variance of the forward pass, and "fan_out" that of the backward pass.
  std::string mode = "fan_in";
  /// What follows the layer, as `calculate_gain` names it.
  std::string nonlinearity = "leaky_relu";

  /// The standard deviation for a weight of this shape. `op` is for errors.
  [[nodiscard]] double deviation(std::string_view op, const Shape& weight) const;
};

/// He's rule for any nonlinearity: uniform, with variance `gain^2 / fan`.
template <Floating T>
void kaiming_uniform_(const Variable<T>& weight, const KaimingOptions& options) {
  const double bound = std::sqrt(3.0) * options.deviation("kaiming_uniform_", weight.shape());
  uniform_(weight, -bound, bound);
}

/// The same from a normal distribution.
template <Floating T>
void kaiming_normal_(const Variable<T>& weight, const KaimingOptions& options) {
  normal_(weight, 0, options.deviation("kaiming_normal_", weight.shape()));
}

/// The options of `trunc_normal_`.
struct TruncNormalOptions {
  /// The mean of the normal distribution, before it is cut.
  double mean = 0;
  /// Its standard deviation.
  double std = 1;
  /// The lowest value. It is absolute, and not in units of `std`.
  double a = -2;
  /// The highest value.
  double b = 2;
};

/// Draws from the part of a normal distribution that lies from `a` to `b`.
template <Floating T>
void trunc_normal_(const Variable<T>& parameter, const TruncNormalOptions& options = {});

/// The same, with the options in their order.
template <Floating T>
void trunc_normal_(const Variable<T>& parameter, Scalar auto mean, double deviation = 1,
                   double a = -2, double b = 2) {
  trunc_normal_(parameter, TruncNormalOptions{static_cast<double>(mean), deviation, a, b});
}

/// Draws a matrix whose rows or columns, whichever are fewer, are orthogonal and of length `gain`.
/// All dimensions after the first count as the columns.
template <Floating T>
void orthogonal_(const Variable<T>& weight, double gain = 1);

/// Sets a matrix to the identity, as far as its shape allows.
template <Floating T>
void eye_(const Variable<T>& weight);

/// Sets a convolution's weight so that each of `groups` passes on as many channels as it can.
template <Floating T>
void dirac_(const Variable<T>& weight, std::int64_t groups = 1);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TINYTENSOR_ON_TENSORS(name)                                \
  template <Floating T, class... Arguments>                        \
  Tensor<T> name(const Tensor<T>& tensor, Arguments... settings) { \
    init::name(Variable<T>(tensor), settings...);                  \
    return tensor;                                                 \
  }
#define TINYTENSOR_ON_TENSORS_WITH(name, Options)                   \
  TINYTENSOR_ON_TENSORS(name)                                       \
  template <Floating T>                                             \
  Tensor<T> name(const Tensor<T>& tensor, const Options& options) { \
    init::name(Variable<T>(tensor), options);                       \
    return tensor;                                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)

/// Each also writes into a Tensor, and returns it: `xavier_uniform_(empty({4, 8}))`.
TINYTENSOR_ON_TENSORS(constant_)
TINYTENSOR_ON_TENSORS(zeros_)
TINYTENSOR_ON_TENSORS(ones_)
TINYTENSOR_ON_TENSORS(uniform_)
TINYTENSOR_ON_TENSORS(normal_)
TINYTENSOR_ON_TENSORS(xavier_uniform_)
TINYTENSOR_ON_TENSORS(xavier_normal_)
TINYTENSOR_ON_TENSORS_WITH(kaiming_uniform_, KaimingOptions)
TINYTENSOR_ON_TENSORS_WITH(kaiming_normal_, KaimingOptions)
TINYTENSOR_ON_TENSORS_WITH(trunc_normal_, TruncNormalOptions)
TINYTENSOR_ON_TENSORS(orthogonal_)
TINYTENSOR_ON_TENSORS(eye_)
TINYTENSOR_ON_TENSORS(dirac_)

#undef TINYTENSOR_ON_TENSORS_WITH
#undef TINYTENSOR_ON_TENSORS

}  // namespace nn::init
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/init.ipp"
#endif
