// The rows of resampling, the ops on sequences and volumes, the forms of dropout, and ctc_loss.
#include <cstddef>
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

/// A size of None keeps the input's, and one number stands for all.
tt::Shape output_size(const Arguments& a, const tt::Shape& input, int count) {
  if (!is_list(a.object(1))) return tt::detail::filled(count, a.whole(1));
  require(static_cast<int>(py::len(a.object(1))) == count, "a size for each dimension is needed");
  tt::Shape sizes;
  for (const py::handle size : a.object(1)) {
    sizes.push_back(size.is_none() ? input[sizes.rank() - count] : size.cast<Index>());
  }
  return sizes;
}

tt::Pair pair_of(const tt::Shape& sizes) { return {sizes[0], sizes[1]}; }
tt::Triple triple_of(const tt::Shape& sizes) { return {sizes[0], sizes[1], sizes[2]}; }

tt::Lengths lengths(const Arguments& a, std::size_t i) {
  return a.is_tensor(i) ? tt::Lengths(a.indices(i)) : a.get(i, std::vector<Index>());
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define MAX_POOL(name, Options)                                                                   \
  ROW(name, "input kernel_size stride padding dilation ceil_mode return_indices", [&] {           \
    const auto options = a.options(1, &Options::kernel_size, &Options::stride, &Options::padding, \
                                   &Options::dilation, &Options::ceil_mode);                      \
    return a.flag(6) ? Results(tt::name##_with_indices(a[0], options))                            \
                     : Results(tt::name(a[0], options));                                          \
  }())
#define ADAPTIVE_MAX_POOL(name, size)           \
  ROW(name, "input output_size return_indices", \
      a.flag(2) ? Results(tt::name##_with_indices(a[0], size)) : Results(tt::name(a[0], size)))
#define TRANSPOSED(name, Options)                                                          \
  ROW(name, "input weight bias stride padding output_padding groups dilation",             \
      tt::name(a[0], a[1], a[2],                                                           \
               a.options(3, &Options::stride, &Options::padding, &Options::output_padding, \
                         &Options::groups, &Options::dilation)))
#define DROPOUT(name, training) \
  ROW(name, "input p training", tt::name(a[0], a.get(1, 0.5), a.flag(2, training)))
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Resize = tt::InterpolateOptions;
  using Ctc = tt::CTCLossOptions;
  using Avg1 = tt::AvgPool1dOptions;
  using Avg3 = tt::AvgPool3dOptions;
  using Conv = tt::Conv3dOptions;
  using Instance = tt::InstanceNormOptions;
  using Local = tt::LocalResponseNormOptions;
  using Patch = tt::UnfoldOptions;
  using Grid = tt::GridSampleOptions;
  return {
      ROW(interpolate, "input size scale_factor mode align_corners recompute_scale_factor antialias",
          tt::interpolate(a[0], a.options(1, &Resize::size, &Resize::scale_factor, &Resize::mode, &Resize::align_corners,
                                          &Resize::recompute_scale_factor, &Resize::antialias))),
      ROW(ctc_loss, "log_probs targets input_lengths target_lengths blank reduction zero_infinity",
          tt::ctc_loss(a[0], a.indices(1), lengths(a, 2), lengths(a, 3),
                       a.options(4, &Ctc::blank, &Ctc::reduction, &Ctc::zero_infinity))),
      MAX_POOL(max_pool1d, tt::MaxPool1dOptions),
      MAX_POOL(max_pool3d, tt::MaxPool3dOptions),
      ROW(avg_pool1d, "input kernel_size stride padding ceil_mode count_include_pad",
          tt::avg_pool1d(a[0], a.options(1, &Avg1::kernel_size, &Avg1::stride, &Avg1::padding, &Avg1::ceil_mode,
                                         &Avg1::count_include_pad))),
      ROW(avg_pool3d, "input kernel_size stride padding ceil_mode count_include_pad divisor_override",
          tt::avg_pool3d(a[0], a.options(1, &Avg3::kernel_size, &Avg3::stride, &Avg3::padding, &Avg3::ceil_mode,
                                         &Avg3::count_include_pad, &Avg3::divisor_override))),
      ROW(adaptive_avg_pool1d, "input output_size", tt::adaptive_avg_pool1d(a[0], output_size(a, a[0].shape(), 1)[0])),
      ROW(adaptive_avg_pool3d, "input output_size", tt::adaptive_avg_pool3d(a[0], triple_of(output_size(a, a[0].shape(), 3)))),
      ADAPTIVE_MAX_POOL(adaptive_max_pool1d, output_size(a, a[0].shape(), 1)[0]),
      ADAPTIVE_MAX_POOL(adaptive_max_pool2d, pair_of(output_size(a, a[0].shape(), 2))),
      ADAPTIVE_MAX_POOL(adaptive_max_pool3d, triple_of(output_size(a, a[0].shape(), 3))),
      ROW(conv3d, "input weight bias stride padding dilation groups",
          tt::conv3d(a[0], a[1], a[2], a.options(3, &Conv::stride, &Conv::padding, &Conv::dilation, &Conv::groups))),
      TRANSPOSED(conv_transpose1d, tt::ConvTranspose1dOptions),
      TRANSPOSED(conv_transpose3d, tt::ConvTranspose3dOptions),
      ROW(instance_norm, "input running_mean running_var weight bias use_input_stats momentum eps",
          tt::instance_norm(a[0], a.get(1, tt::Tensor<T>()), a.get(2, tt::Tensor<T>()), a[3], a[4],
                            a.options(5, &Instance::use_input_stats, &Instance::momentum, &Instance::eps))),
      ROW(local_response_norm, "input size alpha beta k",
          tt::local_response_norm(a[0], a.whole(1), a.options(2, &Local::alpha, &Local::beta, &Local::k))),
      DROPOUT(dropout2d, true),
      DROPOUT(dropout3d, true),
      DROPOUT(alpha_dropout, false),
      DROPOUT(feature_alpha_dropout, false),
      ROW(pixel_shuffle, "input upscale_factor", tt::pixel_shuffle(a[0], a.whole(1))),
      ROW(pixel_unshuffle, "input downscale_factor", tt::pixel_unshuffle(a[0], a.whole(1))),
      ROW(channel_shuffle, "input groups", tt::channel_shuffle(a[0], a.whole(1))),
      ROW(nn.functional.unfold, "input kernel_size dilation padding stride",
          tt::unfold(a[0], a.options(1, &Patch::kernel_size, &Patch::dilation, &Patch::padding, &Patch::stride))),
      ROW(grid_sample, "input grid mode padding_mode align_corners",
          tt::grid_sample(a[0], a[1], a.options(2, &Grid::mode, &Grid::padding_mode, &Grid::align_corners))),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>(), NARROW_ROWS);

}  // namespace
}  // namespace oracle
