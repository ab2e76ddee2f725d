// Defines what interpolate.hpp declares.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/interpolate.hpp"
#include "tinytensor/ops/support/layout.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_interpolation_mode(const Shape& input,
                                                const InterpolateOptions& options) {
  const std::string_view mode = options.mode;
  const std::string_view linear = input.rank() == 3   ? "linear"
                                  : input.rank() == 4 ? "bilinear"
                                                      : "trilinear";
  const bool images = input.rank() == 4;
  const bool blends = mode == linear || (images && mode == "bicubic");
  check(blends || mode == "nearest" || mode == "nearest-exact" || mode == "area",
        "interpolate: mode is \"", mode, "\", but for input ", input,
        R"( it must be "nearest", "nearest-exact", ")", linear, images ? R"(", "bicubic)" : "",
        R"(" or "area")");
  check(blends || !options.align_corners, "interpolate: mode \"", mode,
        "\" takes no align_corners");
  check(!options.antialias || (blends && images),
        R"(interpolate: antialias needs the mode "bilinear" or "bicubic")");
}

TINYTENSOR_DEFINE Shape interpolated_shape(const Shape& input, const InterpolateOptions& options) {
  check(input.rank() >= 3 && input.rank() <= 5 && erased(input, 0).numel() > 0,
        "interpolate: input ", input,
        " must be [batch, channels] and then 1 to 3 dimensions, and only the batch may be empty");
  check_interpolation_mode(input, options);
  const std::vector<double>& factors = options.scale_factor.values;
  check(options.size.empty() != factors.empty(),
        "interpolate: give either size or scale_factor, and not both");
  check(!options.recompute_scale_factor || options.size.empty(),
        "interpolate: recompute_scale_factor needs a scale_factor");
  const auto given = static_cast<int>(options.size.size() + factors.size());
  check(given == 1 || given == input.rank() - 2, "interpolate: input ", input, " needs ",
        input.rank() - 2, factors.empty() ? " sizes" : " scale factors", ", not ", given);
  Shape shape = input;
  for (int d = 2; d < input.rank(); ++d) {
    const int i = given == 1 ? 0 : d - 2;
    const double size = factors.empty() ? options.size[i] : input[d] * factors[i];
    check(size >= 1 && size <= 0x1p31, "interpolate: dimension ", d, " of input ", input,
          " cannot be resized to ", size);
    shape[d] = static_cast<Index>(size);
  }
  check_shape("interpolate", shape);
  return shape;
}

/// Multiplies dimension `dim` of `x` by a sparse matrix, and keeps the memory order.
template <class T>
Tensor<T> resampled(const Tensor<T>& x, int dim, const SparseRows& rows) {
  const auto outputs = static_cast<Index>(rows.starts.size()) - 1;
  const auto entries = static_cast<Index>(rows.sources.size());
  const Shape shape = replaced(x.shape(), dim, outputs);
  const Shape order = stride_order(x.shape(), x.strides());
  const Device device = x.device();
  check_shape("interpolate", shape);
  Tensor<T> out = empty_strided<T>(shape, strides_in_order(shape, order), device);
  if (out.numel() == 0) return out;
  const Index inner = out.strides()[dim];
  const std::vector<T> weights(rows.weights.begin(), rows.weights.end());
  launch(device, kernel::Resample<T>{out.mutable_data(),
                                     with_strides(x, strides_in_order(x.shape(), order)).data(),
                                     {out.numel() / outputs / inner, x.size(dim), inner},
                                     outputs,
                                     Tensor<Index>({outputs + 1}, rows.starts).to(device).data(),
                                     Tensor<Index>({entries}, rows.sources).to(device).data(),
                                     Tensor<T>({entries}, weights).to(device).data()});
  return out;
}

TINYTENSOR_DEFINE Resampling Interpolate::along(int dim) const {
  const std::string_view mode = options.mode;
  const std::vector<double>& factors = options.scale_factor.values;
  const bool by_sizes = factors.empty() || options.recompute_scale_factor;
  return {mode == "nearest"         ? Filter::nearest
          : mode == "nearest-exact" ? Filter::nearest_exact
          : mode == "bicubic"       ? Filter::cubic
                                    : Filter::linear,
          input[dim],
          output[dim],
          by_sizes ? 0 : factors[factors.size() == 1 ? 0 : dim - 2],
          options.align_corners.value_or(false),
          options.antialias};
}

TINYTENSOR_DEFINE_COLD std::string Interpolate::spell(std::string x) const {
  bool ambiguous = false;
  std::vector<double> factors;
  for (int d = 2; d < input.rank(); ++d) {
    ambiguous = ambiguous || along(d).is_ambiguous();
    factors.push_back(along(d).factor);
  }
  // In float64, F.interpolate would pick some pixels and send the gradient to others.
  for (int d = 2; ambiguous && d < input.rank(); ++d) {
    x +=
        text(".index_select(", d, ", torch.tensor(", list_literal(along(d).matrix().sources), "))");
  }
  if (ambiguous) return x;
  return text("F.interpolate(", x,
              factors[0] > 0 ? ", scale_factor=" + list_literal(factors)
                             : text(", size=", part(output, 2, output.rank())),
              keyword("mode", options.mode, "nearest"),
              keyword("align_corners", options.align_corners.value_or(false), false),
              keyword("antialias", options.antialias, false), ')');
}

TINYTENSOR_DEFINE_COLD std::string Interpolate::torch() const {
  if (!is_gradient()) return spell("{0}");
  return text("torch.autograd.functional.vjp(lambda x: ", spell("x"), ", {0}.new_zeros(", input,
              "), {0}, create_graph=True)[1]");
}

template <Floating T>
Tensor<T> Interpolate::forward(const Tensor<T>& x) const {
  Tensor<T> out = x;
  // The last dimension of row-major data has no vectors, so an enlargement does it while it is
  // small.
  for (int i = 2; i < input.rank(); ++i) {
    const int d = is_gradient() ? i : input.rank() + 1 - i;
    const SparseRows rows = along(d).matrix();
    out = resampled(out, d, is_gradient() ? rows.transposed(input[d]) : rows);
  }
  return out;
}

template <Floating T>
void Interpolate::backward(Backward<T>& op) const {
  const OpType other = is_gradient() ? OpType::interpolate : OpType::interpolate_input;
  op.give(0, detail::apply(Interpolate{other, options, input, output}, op.grad));
}

TINYTENSOR_COMPILE_OP(Interpolate);

}  // namespace tinytensor::detail
