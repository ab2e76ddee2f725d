// Defines what init.hpp declares.
#pragma once

#include <algorithm>
#include <numbers>

#include "tinytensor/nn/init.hpp"
#include "tinytensor/state/loading.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {
namespace detail {

/// Makes each element of a new row-major tensor `scale * element + shift`.
template <class T>
Tensor<T> rescaled(Tensor<T> fresh, double scale, double shift) {
  T* values = fresh.mutable_data();
  for (Index i = 0, count = fresh.numel(); i < count; ++i) {
    values[i] = static_cast<T>(scale * values[i] + shift);
  }
  return fresh;
}

template <class T>
Tensor<T> default_weights(const Shape& shape, Index fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return rescaled(rand<T>(shape), 2 * bound, -bound);
}

template <class T>
void initialise(const Variable<T>& parameter, const Tensor<T>& values) {
  overwrite(raw(parameter.value()), raw(values.to(parameter.device())));
}

TINYTENSOR_DEFINE_COLD double fan(std::string_view op, const Shape& weight, int dim) {
  check(weight.rank() >= 2, op, ": shape ", weight, " needs at least two dimensions");
  const Index count = weight[dim] * part(weight, 2, weight.rank()).numel();
  return count > 0 ? static_cast<double>(count) : 1;
}

/// Fills `values` with standard normal draws from `low` to `high`, by rejecting the others.
template <class T>
void draw_truncated(const Tensor<T>& values, double low, double high, double mean, double scale) {
  const double mass =
      (std::erf(high / std::numbers::sqrt2) - std::erf(low / std::numbers::sqrt2)) / 2;
  // Few normal draws would hit a narrow or distant range. There a uniform draw is kept with the
  // density's share of its peak. Where that share is below exp(-40), nothing is drawn.
  const bool uniform = mass < 0.3;
  const double peak = std::clamp(0.0, low, high);
  const double reach = std::sqrt(peak * peak + 80);
  const double from = std::max(low, -reach);
  const double width = std::min(high, reach) - from;
  T* const out = values.mutable_data();
  for (Index filled = 0; filled < values.numel();) {
    const Index count = std::min(values.numel() - filled, Index{1} << 16U);
    const Tensor<double> batch = uniform ? rand<double>({2 * count}) : randn<double>({count});
    const double* const draws = batch.data();
    for (Index i = 0; i < count; ++i) {
      const double z = uniform ? from + width * draws[i] : draws[i];
      const bool kept = uniform ? draws[count + i] < std::exp((peak - z) * (peak + z) / 2)
                                : z >= low && z <= high;
      if (kept) out[filled++] = static_cast<T>(mean + scale * z);
    }
  }
}

/// Gram and Schmidt's method. On normal draws, it makes every orthonormal set equally likely.
inline void make_rows_orthonormal(double* rows, Index count, Index length) {
  const auto dot = [length](const double* a, const double* b) {
    double total = 0;
    for (Index k = 0; k < length; ++k) total += a[k] * b[k];
    return total;
  };
  for (double* row = rows; row != rows + count * length; row += length) {
    for (const double* earlier = rows; earlier != row; earlier += length) {
      const double overlap = dot(row, earlier);
      for (Index k = 0; k < length; ++k) row[k] -= overlap * earlier[k];
    }
    const double norm = std::sqrt(dot(row, row));
    for (Index k = 0; k < length; ++k) row[k] /= norm;
  }
}

}  // namespace detail

namespace nn::init {

template <Floating T>
void constant_(const Variable<T>& parameter, double value) {
  detail::initialise(parameter, full<T>(parameter.shape(), value));
}

template <Floating T>
void uniform_(const Variable<T>& parameter, double low, double high) {
  detail::check(low <= high, "uniform_: low ", low, " is above high ", high);
  detail::initialise(parameter, detail::rescaled(rand<T>(parameter.shape()), high - low, low));
}

template <Floating T>
void normal_(const Variable<T>& parameter, double mean, double deviation) {
  detail::check(deviation >= 0, "normal_: the deviation ", deviation, " is negative");
  detail::initialise(parameter, detail::rescaled(randn<T>(parameter.shape()), deviation, mean));
}

TINYTENSOR_DEFINE_COLD double calculate_gain(std::string_view nonlinearity, double negative_slope) {
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + negative_slope * negative_slope));
  if (nonlinearity == "selu") return 0.75;
  for (const char* linear : {"linear", "sigmoid", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
                             "conv_transpose2d", "conv_transpose3d"}) {
    if (nonlinearity == linear) return 1;
  }
  detail::fail("calculate_gain: there is no gain for \"", nonlinearity, '"');
}

TINYTENSOR_DEFINE_COLD double KaimingOptions::deviation(std::string_view op,
                                                        const Shape& weight) const {
  detail::check(mode == "fan_in" || mode == "fan_out", op, ": mode is \"", mode,
                R"(", not "fan_in" or "fan_out")");
  return calculate_gain(nonlinearity, a) /
         std::sqrt(detail::fan(op, weight, mode == "fan_in" ? 1 : 0));
}

template <Floating T>
void trunc_normal_(const Variable<T>& parameter, const TruncNormalOptions& options) {
  const double low = (options.a - options.mean) / options.std;
  const double high = (options.b - options.mean) / options.std;
  // Further out, doubles are too coarse to follow the density.
  constexpr double farthest = 1e6;
  detail::check(options.std > 0 && low < high && low < farthest && high > -farthest,
                "trunc_normal_: std ", options.std, " must be positive, and the range from ",
                options.a, " to ", options.b, " must rise and be in reach of the mean ",
                options.mean);
  const Tensor<T> values = empty<T>(parameter.shape());
  detail::draw_truncated(values, low, high, options.mean, options.std);
  detail::initialise(parameter, values);
}

template <Floating T>
void orthogonal_(const Variable<T>& weight, double gain) {
  detail::check(weight.dim() >= 2, "orthogonal_: shape ", weight.shape(),
                " needs at least two dimensions");
  if (weight.numel() == 0) return;
  const std::int64_t rows = weight.size(0);
  const std::int64_t columns = weight.numel() / rows;
  const Tensor<double> basis = randn<double>({std::min(rows, columns), std::max(rows, columns)});
  double* const drawn = basis.mutable_data();
  detail::make_rows_orthonormal(drawn, basis.size(0), basis.size(1));
  const Tensor<T> values = empty<T>(weight.shape());
  T* const out = values.mutable_data();
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    out[i] = static_cast<T>(gain * drawn[rows <= columns ? i : i % columns * rows + i / columns]);
  }
  detail::initialise(weight, values);
}

template <Floating T>
void eye_(const Variable<T>& weight) {
  detail::check(weight.dim() == 2, "eye_: shape ", weight.shape(), " is no matrix");
  const Tensor<T> values = zeros<T>(weight.shape());
  for (std::int64_t i = 0; i < std::min(weight.size(0), weight.size(1)); ++i) {
    values.mutable_data()[i * weight.size(1) + i] = 1;
  }
  detail::initialise(weight, values);
}

template <Floating T>
void dirac_(const Variable<T>& weight, std::int64_t groups) {
  detail::check(
      weight.dim() >= 3 && weight.dim() <= 5 && groups > 0 && weight.size(0) % groups == 0,
      "dirac_: shape ", weight.shape(), " needs 3 to 5 dimensions, and ", groups,
      " groups must divide the first");
  if (weight.numel() == 0) return;
  const Tensor<T> values = zeros<T>(weight.shape());
  const Shape strides = values.strides();
  std::int64_t centre = 0;
  for (int d = 2; d < weight.dim(); ++d) centre += weight.size(d) / 2 * strides[d];
  for (std::int64_t output = 0; output < weight.size(0); ++output) {
    const std::int64_t input = output % (weight.size(0) / groups);
    if (input >= weight.size(1)) continue;
    values.mutable_data()[output * strides[0] + input * strides[1] + centre] = 1;
  }
  detail::initialise(weight, values);
}

}  // namespace nn::init
}  // namespace tinytensor
