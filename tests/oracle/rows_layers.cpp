// The rows of products, convolutions, pooling, norms and attention.
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

/// A size of None keeps the input's.
inline tt::Pair output_size(const Arguments& a, const tt::Shape& input) {
  if (!is_list(a.object(1))) return a.whole(1);
  const auto sizes = a.object(1).cast<py::sequence>();
  require(sizes.size() == 2, "a pair is needed");
  return {sizes[0].is_none() ? input[-2] : sizes[0].cast<Index>(),
          sizes[1].is_none() ? input[-1] : sizes[1].cast<Index>()};
}

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Line = tt::Conv1dOptions;
  using Plane = tt::Conv2dOptions;
  using Up = tt::ConvTranspose2dOptions;
  using Max = tt::MaxPool2dOptions;
  using Avg = tt::AvgPool2dOptions;
  using Batch = tt::BatchNormOptions;
  using Attend = tt::AttentionOptions;
  return {
      BINARY(matmul),
      ROW(linear, "input weight bias", tt::linear(a[0], a[1], a[2])),
      ROW(conv1d, "input weight bias stride padding dilation groups",
          tt::conv1d(a[0], a[1], a[2], a.options(3, &Line::stride, &Line::padding, &Line::dilation, &Line::groups))),
      ROW(conv2d, "input weight bias stride padding dilation groups",
          tt::conv2d(a[0], a[1], a[2], a.options(3, &Plane::stride, &Plane::padding, &Plane::dilation, &Plane::groups))),
      ROW(conv_transpose2d, "input weight bias stride padding output_padding groups dilation",
          tt::conv_transpose2d(a[0], a[1], a[2], a.options(3, &Up::stride, &Up::padding, &Up::output_padding,
                                                           &Up::groups, &Up::dilation))),
      ROW(max_pool2d, "input kernel_size stride padding dilation ceil_mode return_indices", [&] {
            const auto both = tt::max_pool2d_with_indices(a[0], a.options(1, &Max::kernel_size, &Max::stride,
                &Max::padding, &Max::dilation, &Max::ceil_mode));
            return a.flag(6) ? Results(both) : Results(both.values);
          }()),
      ROW(avg_pool2d, "input kernel_size stride padding ceil_mode count_include_pad divisor_override",
          tt::avg_pool2d(a[0], a.options(1, &Avg::kernel_size, &Avg::stride, &Avg::padding, &Avg::ceil_mode,
                                         &Avg::count_include_pad, &Avg::divisor_override))),
      ROW(adaptive_avg_pool2d, "input output_size", tt::adaptive_avg_pool2d(a[0], output_size(a, a[0].shape()))),
      ROW(batch_norm, "input running_mean running_var weight bias training momentum eps",
          tt::batch_norm(a[0], a.get(1, tt::Tensor<T>()), a.get(2, tt::Tensor<T>()), a[3], a[4],
                         a.options(5, &Batch::training, &Batch::momentum, &Batch::eps))),
      ROW(layer_norm, "input normalized_shape weight bias eps",
          tt::layer_norm(a[0], a.dims(1), a[2], a[3], a.options(4, &tt::NormOptions::eps))),
      ROW(group_norm, "input num_groups weight bias eps",
          tt::group_norm(a[0], a.whole(1), a[2], a[3], a.options(4, &tt::NormOptions::eps))),
      ROW(rms_norm, "input normalized_shape weight eps",
          tt::rms_norm(a[0], a.dims(1), a[2], a.options(3, &tt::RMSNormOptions::eps))),
      ROW(scaled_dot_product_attention, "query key value attn_mask dropout_p is_causal scale enable_gqa", [&] {
            const auto options =
                a.options(4, &Attend::dropout_p, &Attend::is_causal, &Attend::scale, &Attend::enable_gqa);
            return a.template holds<bool>(3) ? tt::scaled_dot_product_attention(a[0], a[1], a[2], a.mask(3), options)
                                             : tt::scaled_dot_product_attention(a[0], a[1], a[2], a[3], options);
          }()),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
