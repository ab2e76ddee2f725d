// Resize and Upsample, one axis at a time, as weighted sums of picked slices; and GridSample.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/narrowing.hpp"
#include "tinytensor/ops/support/cubic.hpp"

namespace tinytensor::detail::onnx {

/// A scale, kept as a quotient because 18 / 14 has no exact form as one number.
struct Scale {
  double numerator = 1;
  double denominator = 1;

  [[nodiscard]] double value() const { return numerator / denominator; }
  friend bool operator<(const Scale& a, const Scale& b) {
    return a.numerator * b.denominator < b.numerator * a.denominator;
  }
};

/// How one axis is stretched.
struct Stretch {
  int dim;
  Index from;
  Index to = 0;
  Scale scale{};
  /// The part of the axis that tf_crop_and_resize reads, as fractions of it.
  double start = 0;
  double end = 1;

  /// Where an output position lies in the input. Each formula is arranged as one division of exact
  /// numbers, so a place that is whole, or halfway between two, comes out as just that.
  [[nodiscard]] long double source(Index position, std::string_view mapping) const {
    using Exact = long double;
    const auto at = static_cast<Exact>(position);
    const auto last = static_cast<Exact>(from - 1);
    const auto steps = static_cast<Exact>(to - 1);
    const Exact p = scale.numerator;
    const Exact q = scale.denominator;
    if (mapping == "asymmetric") return at * q / p;
    if (mapping == "tf_half_pixel_for_nn") return (2 * at + 1) * q / (2 * p);
    if (mapping == "align_corners") return to == 1 ? 0 : at * last / steps;
    if (mapping == "tf_crop_and_resize") {
      return to == 1 ? (Exact{start} + end) * last / 2
                     : (start * (steps - at) + end * at) * last / steps;
    }
    if (mapping == "half_pixel_symmetric") return (last * p + (2 * at - steps) * q) / (2 * p);
    if (mapping == "pytorch_half_pixel" && to == 1) return 0;
    return ((2 * at + 1) * q - p) / (2 * p);
  }
};

template <class T>
class Resizer {
 public:
  explicit Resizer(const Call<T>& call)
      : call_(call),
        mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(call.opset < 11 ? "asymmetric"
                                 : call.choice("coordinate_transformation_mode",
                                               {"half_pixel", "half_pixel_symmetric",
                                                "pytorch_half_pixel", "align_corners", "asymmetric",
                                                "tf_half_pixel_for_nn", "tf_crop_and_resize"})) {}

  [[nodiscard]] AnyVariable run() const {
    if (mode_ == "nearest") return call_.same_type([&](auto get) { return resized(get(0)); });
    if (call_.is_real(0)) return resized(call_.real(0));
    // As in ONNX's reference: interpolated in double, then rounded, and held within the type.
    const Tensor<Index> x = call_.whole(0);
    const IntegerRange range(*stored_type(call_.type(0)));
    const Tensor<double> between = resized(cast<double>(x));
    Integers values;
    for (const double one : between.to_vector()) values.push_back(range.nearest(one));
    return Tensor<Index>(between.shape(), values);
  }

 private:
  using Sources = std::vector<long double>;

  [[nodiscard]] bool crops() const { return mapping_ == "tf_crop_and_resize"; }

  template <class X>
  [[nodiscard]] X resized(X x) const {
    for (const Stretch& axis : stretches()) {
      if (axis.to == axis.from && axis.scale.value() == 1 && axis.start == 0 && axis.end == 1)
        continue;
      Sources sources(axis.to);
      std::vector<bool> outside(axis.to);
      for (Index i = 0; i < axis.to; ++i) {
        sources[i] = axis.source(i, mapping_);
        outside[i] =
            crops() && !(sources[i] >= 0 && sources[i] <= static_cast<long double>(axis.from - 1));
        if (outside[i]) sources[i] = 0;
      }
      ElementOf<X> beyond{};
      if constexpr (FloatingOperand<X>) {
        x = mode_ == "nearest" ? nearest(x, axis, sources) : interpolated(x, axis, sources);
        beyond = static_cast<ElementOf<X>>(call_.number("extrapolation_value", 0));
      } else {
        x = nearest(x, axis, sources);
        beyond = IntegerRange(*stored_type(call_.type(0)))
                     .nearest(call_.number("extrapolation_value", 0));
      }
      if (crops()) x = where(Tensor<bool>(column(x.dim(), axis), outside), beyond, x);
    }
    return x;
  }

  /// The shape under which a value for each output position broadcasts.
  static Shape column(int rank, const Stretch& axis) {
    return replaced(filled(rank - axis.dim, 1), 0, axis.to);
  }

  [[nodiscard]] std::vector<double> reals(std::size_t input) const {
    const std::vector<T> values =
        call_.has(input) ? call_.real(input).to_vector() : std::vector<T>();
    return {values.begin(), values.end()};
  }

  /// With a policy, one scale serves every axis.
  [[nodiscard]] std::vector<Scale> scales_for(const Integers& sizes, const Shape& dims,
                                              std::string_view policy) const {
    std::vector<Scale> scales(sizes.size());
    for (int i = 0; i < dims.rank(); ++i) {
      scales[i] = {static_cast<double>(sizes[i]), static_cast<double>(call_.shape(0)[dims[i]])};
    }
    if (policy == "stretch") return scales;
    const auto [least, most] = std::minmax_element(scales.begin(), scales.end());
    return std::vector<Scale>(sizes.size(), policy == "not_larger" ? *least : *most);
  }

  [[nodiscard]] std::vector<Stretch> stretches() const {
    const Shape shape = call_.shape(0);
    const Shape dims = dimensions(call_.list("axes"), shape.rank(), shape.size());
    const Integers sizes = call_.list("sizes", 3);
    const std::vector<double> factors =
        call_.given("scales") ? call_.template attribute<std::vector<double>>("scales")
                              : reals(call_.opset < 11 ? 1 : 2);
    const std::vector<double> region = crops() ? reals(1) : std::vector<double>();
    check(factors.empty() != sizes.empty() && factors.size() + sizes.size() == dims.size(),
          "it needs either a scale or a size for each of ", dims.size(), " axes");
    check(!crops() || region.size() == 2 * dims.size(), "roi needs two numbers for each axis");
    const std::string_view policy =
        call_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    std::vector<Scale> scales =
        sizes.empty() ? std::vector<Scale>() : scales_for(sizes, dims, policy);
    for (const double factor : factors) scales.push_back({factor, 1});

    std::vector<Stretch> all;
    for (int i = 0; i < dims.rank(); ++i) {
      Stretch axis{.dim = static_cast<int>(dims[i]), .from = shape[dims[i]], .scale = scales[i]};
      if (axis.from == 0 && (sizes.empty() || sizes[i] == 0)) continue;
      const double length =
          axis.scale.numerator * static_cast<double>(axis.from) / axis.scale.denominator;
      check(axis.scale.value() > 0 && length <= 0x1p24, "axis ", axis.dim, " of shape ", shape,
            " cannot be scaled by ", axis.scale.value());
      // A scale is a float, and 10 times 0.7F is 7 only when rounded as one.
      axis.to =
          sizes.empty() ? static_cast<Index>(static_cast<float>(length)) : std::llround(length);
      if (crops()) axis.start = region[i];
      if (crops()) axis.end = region[dims.size() + i];
      all.push_back(axis);
    }
    return all;
  }

  template <class X>
  [[nodiscard]] X nearest(const X& x, const Stretch& axis, const Sources& sources) const {
    const std::string_view rounding =
        call_.opset < 11 ? (axis.scale.value() < 1 ? "ceil" : "floor")
                         : call_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                         "floor", "ceil"});
    Integers picks;
    for (const long double at : sources) {
      const long double rounded = rounding == "floor"               ? std::floor(at)
                                  : rounding == "ceil"              ? std::ceil(at)
                                  : rounding == "round_prefer_ceil" ? std::floor(at + 0.5)
                                                                    : std::ceil(at - 0.5);
      picks.push_back(std::clamp<Index>(static_cast<Index>(rounded), 0, axis.from - 1));
    }
    return index_select(x, axis.dim, vector_of(picks));
  }

  /// The triangle, or Keys's cubic.
  [[nodiscard]] double weight_at(double distance) const {
    const double t = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - t, 0.0);
    return cubic_weight(t, call_.number("cubic_coeff_a", -0.75));
  }

  template <class X, class U = ElementOf<X>>
  [[nodiscard]] X interpolated(const X& x, const Stretch& axis, const Sources& sources) const {
    if (axis.to == 0) return slice(x, axis.dim, 0, 0);
    // Antialiasing widens the filter by as much as the axis shrinks.
    const double squeeze = call_.flag("antialias") ? std::min(axis.scale.value(), 1.0) : 1;
    const auto reach = static_cast<Index>(std::ceil((mode_ == "linear" ? 1 : 2) / squeeze));
    const bool inside_only = call_.flag("exclude_outside");
    std::vector<Integers> picks(2 * reach, Integers(axis.to));
    std::vector<std::vector<U>> weights(2 * reach, std::vector<U>(axis.to));
    for (Index i = 0; i < axis.to; ++i) {
      const Index first = static_cast<Index>(std::floor(sources[i])) - reach + 1;
      U total = 0;
      for (Index tap = 0; tap < 2 * reach; ++tap) {
        picks[tap][i] = std::clamp<Index>(first + tap, 0, axis.from - 1);
        if (inside_only && picks[tap][i] != first + tap) continue;
        const auto distance =
            static_cast<double>(static_cast<long double>(first + tap) - sources[i]);
        total += weights[tap][i] = static_cast<U>(weight_at(distance * squeeze));
      }
      for (std::vector<U>& tap : weights) tap[i] /= total;
    }
    X result;
    for (Index tap = 0; tap < 2 * reach; ++tap) {
      const X share = index_select(x, axis.dim, vector_of(picks[tap])) *
                      Tensor<U>(column(x.dim(), axis), weights[tap]);
      result = tap == 0 ? share : result + share;
    }
    return result;
  }

  const Call<T>& call_;
  std::string_view mode_;
  std::string_view mapping_;
};

template <class T>
AnyVariable sampled_at_grid(Call<T>& call) {
  // Opset 20 dropped the "bi" from the names.
  std::string mode(call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"}));
  if (mode == "linear" || mode == "cubic") mode.insert(0, "bi");
  const std::string padding(call.choice("padding_mode", {"zeros", "border", "reflection"}));
  return grid_sample(call.real(0), call.real(1), {mode, padding, call.flag("align_corners")});
}

template <class T>
Operators<T> resizing() {
  constexpr auto run = [](Call<T>& call) -> AnyVariable { return Resizer<T>(call).run(); };
  return {
      {"Resize", 2, 4,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
       run, 1, 1},
      {"Upsample", 1, 2, "mode scales", run, 1, 1},
      {"GridSample", 2, 2, "align_corners mode padding_mode", sampled_at_grid<T>},
  };
}

}  // namespace tinytensor::detail::onnx
