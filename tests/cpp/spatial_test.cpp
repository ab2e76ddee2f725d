// What PyTorch's samples leave out of resampling, the ops on sequences and volumes, and ctc_loss:
// ops that have no samples, points that are not finite, errors, and the modules.
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "expect.hpp"

namespace {

namespace tt = tinytensor;
namespace nn = tt::nn;
using Floats = tt::Tensor<float>;
using Wholes = tt::Tensor<std::int64_t>;
using V = tt::Variable<float>;

constexpr float inf = std::numeric_limits<float>::infinity();

template <class X>
void expect_close(const X& got, const std::vector<double>& wanted) {
  const auto values = got.to_vector();
  REQUIRE(values.size() == wanted.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    CAPTURE(i, values[i], wanted[i]);
    CHECK(std::abs(values[i] - wanted[i]) <= 1e-6);
  }
}

void expect_same(const V& got, const V& wanted) {
  expect_values(got, wanted.shape(), wanted.to_vector());
}

TEST_CASE("interpolate keeps the memory order, and any order gives the same values") {
  const Floats last = tt::permute(tt::randn({2, 3, 4, 19}), {0, 3, 1, 2});
  const Floats first = tt::reshape(tt::flatten(last), last.shape());
  const Floats doubled = tt::interpolate(last, {.scale_factor = 2});
  CHECK(doubled.strides()[1] == 1);
  expect_values(doubled, {2, 19, 6, 8}, tt::interpolate(first, {.scale_factor = 2}).to_vector());
  CHECK(tt::interpolate(tt::zeros({0, 2, 3}), {.size = 5}).shape() == tt::Shape{0, 2, 5});
}

TEST_CASE("interpolate refuses options that do not fit") {
  const Floats x = tt::zeros({1, 2, 3, 4});
  CHECK_REFUSES(tt::interpolate(x, {}), "either size or scale_factor");
  CHECK_REFUSES(tt::interpolate(x, {.size = 2, .scale_factor = 2}), "not both");
  CHECK_REFUSES(tt::interpolate(x, {.size = {2, 2, 2}}), "needs 2 sizes, not 3");
  CHECK_REFUSES(tt::interpolate(x, {.scale_factor = 0.25}), "cannot be resized to 0.75");
  CHECK_REFUSES(tt::interpolate(x, {.scale_factor = inf}), "cannot be resized");
  CHECK_REFUSES(tt::interpolate(x, {.size = 2, .mode = "linear"}), "\"bilinear\", \"bicubic\"");
  CHECK_REFUSES(tt::interpolate(x, {.size = 2, .align_corners = true}), "takes no align_corners");
  CHECK_REFUSES(tt::interpolate(x, {.size = 2, .antialias = true}), "antialias needs");
  CHECK_REFUSES(tt::interpolate(tt::zeros({3, 4}), {.size = 2}), "[batch, channels]");
}

TEST_CASE("affine_grid maps the pixels' centres") {
  // (x, y) becomes (2x + 1, x - y).
  const Floats theta({1, 2, 3}, {2, 0, 1, 1, -1, 0});
  expect_values(tt::affine_grid(theta, {1, 5, 2, 2}), {1, 2, 2, 2}, {0, 0, 2, 1, 0, -1, 2, 0});
  expect_values(tt::affine_grid(theta, {1, 5, 1, 3}, true), {1, 1, 3, 2}, {-1, -1, 1, 0, 3, 1});
  const Floats same({1, 3, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0});
  const Floats volume = tt::randn({1, 2, 2, 4, 8});
  expect_same(tt::grid_sample(volume, tt::affine_grid(same, volume.shape())), volume);
  CHECK_REFUSES(tt::affine_grid(theta, {2, 5, 2, 2}), "needs a theta of shape [2, 2, 3]");
}

TEST_CASE("grid_sample takes points at any distance, and ties go to the even pixel") {
  const V row = learnt({1, 1, 1, 4}, {1, 2, 3, 4});
  const V far = learnt({1, 1, 3, 2}, {-inf, 0, 1e20F, 0, inf, 0});
  const V unknown = learnt({1, 1, 1, 2}, {std::nanf(""), 0});
  for (const char* mode : {"bilinear", "nearest", "bicubic"}) {
    expect_close(tt::grid_sample(row, far, {mode}), {0, 0, 0});
    expect_close(tt::grid_sample(row, far, {mode, "border"}), {1, 4, 4});
    tt::sum(tt::grid_sample(row, far, {mode, "border"})).backward();
    expect_close(far.grad(), {0, 0, 0, 0, 0, 0});
  }
  for (const char* padding : {"zeros", "border", "reflection"}) {
    CHECK(std::isnan(tt::grid_sample(row, unknown, {"bilinear", padding}).item()));
    CHECK(tt::grid_sample(row, unknown, {"nearest", padding}).item() == 0);
  }
  const Floats between({1, 1, 3, 2}, {-0.5, 0, 0, 0, 0.5, 0});
  expect_close(tt::grid_sample(row, between, {"nearest"}), {1, 3, 3});
  CHECK_REFUSES(tt::grid_sample(row, tt::zeros({1, 2, 1, 3})), "[1, rows, columns, 2]");
  CHECK_REFUSES(tt::grid_sample(row, far, {"cubic"}), "mode is \"cubic\"");
  CHECK_REFUSES(tt::grid_sample(row, far, {.padding_mode = "edge"}), "padding_mode is \"edge\"");
}

TEST_CASE("ctc_loss adds up the alignments") {
  // Of the 8 paths through three frames, 6 spell "1" and one spells "11".
  const Floats even = tt::full({3, 2, 2}, std::log(0.5));
  const Wholes targets({2, 2}, {1, 99, 1, 1});
  const std::vector losses{-std::log(6.0 / 8), -std::log(1.0 / 8)};
  expect_close(tt::ctc_loss(even, targets, {3, 3}, {1, 2}, {.reduction = "none"}), losses);
  expect_close(nn::CTCLoss()(even, targets, Wholes({2}, {3, 3}), {1, 2}),
               {(losses[0] + losses[1] / 2) / 2});
  CHECK(tt::ctc_loss(even, targets, {3, 2}, {1, 2}).item() == inf);
  CHECK(tt::ctc_loss(tt::select(even, 1, 0), Wholes({1}, {1}), {3}, {1}, {.reduction = "none"})
            .dim() == 0);

  CHECK_REFUSES(tt::ctc_loss(even, targets, {3, 3}, {2, 2}), "label 99 of sequence 0");
  CHECK_REFUSES(tt::ctc_loss(even, targets, {3, 4}, {1, 2}), "input length 4 of sequence 1");
  CHECK_REFUSES(tt::ctc_loss(even, targets, {3, 3}, {1, 3}), "target length 3 of sequence 1");
  CHECK_REFUSES(tt::ctc_loss(even, targets, {3}, {1, 2}), "needs 2 input lengths");
  CHECK_REFUSES(tt::ctc_loss(even, tt::flatten(targets), {3, 3}, {1, 2}), "add up to 3");
  CHECK_REFUSES(tt::ctc_loss(even, targets, {3, 3}, {1, 2}, {.blank = 2}), "blank 2");
}

TEST_CASE("the forms of dropout drop whole channels, in training only") {
  tt::manual_seed(0);
  const auto check_channels = [](auto layer, const tt::Shape& shape, int first_within) {
    const V x = tt::ones(shape);
    const V rows = tt::flatten(layer(x), first_within);
    expect_same(tt::amax(rows, -1), tt::amin(rows, -1));
    CHECK(tt::max(rows).item() > tt::min(rows).item());
    layer.eval();
    expect_same(layer(x), x);
  };
  check_channels(nn::Dropout1d(), {1, 40, 5}, 2);
  check_channels(nn::Dropout1d(), {40, 5}, 1);
  check_channels(nn::Dropout2d(), {1, 40, 3, 2}, 2);
  check_channels(nn::Dropout3d(), {40, 2, 3, 2}, 1);
  check_channels(nn::FeatureAlphaDropout(), {1, 40, 5}, 2);
  check_channels(nn::AlphaDropout(), {40, 1}, 1);
  CHECK_REFUSES(nn::Dropout2d(1.5), "Dropout2d: the dropout probability 1.5");
  CHECK_REFUSES(tt::dropout1d(tt::ones({1, 2, 3, 4})), "[batch, channels, length]");
}

TEST_CASE("InstanceNorm evaluates with running statistics only if it keeps them") {
  const V x = Floats({2, 1, 2}, {0, 2, 1, 7});
  nn::InstanceNorm1d plain(1, {.eps = 0});
  plain.eval();
  CHECK(plain.parameters().empty());
  expect_close(plain(x), {-1, 1, -1, 1});
  expect_close(plain(tt::select(x, 0, 1)), {-1, 1});

  // The means are 1 and 4, and the unbiased variances 2 and 18.
  nn::InstanceNorm1d tracking(
      1, {.eps = 0, .momentum = 1.0 / 3, .affine = true, .track_running_stats = true});
  expect_close(tracking(x), {-1, 1, -1, 1});
  expect_close(tracking.running_mean, {5.0 / 6});
  expect_close(tracking.running_var, {4});
  tracking.eval();
  expect_close(tracking(x), {-5.0 / 12, 7.0 / 12, 1.0 / 12, 37.0 / 12});
  CHECK_REFUSES(nn::InstanceNorm3d(1)(x), "InstanceNorm3d: input [2, 1, 2]");
  CHECK_REFUSES(nn::InstanceNorm2d(1)(tt::ones({2, 1, 1, 1})), "one value in each channel");
}

TEST_CASE("the layers for sequences, images and volumes apply their ops") {
  const V line = tt::randn({2, 4, 7});
  const V image = tt::randn({2, 4, 6, 4});
  const V volume = tt::randn({2, 4, 5, 4, 6});
  expect_same(nn::MaxPool1d(2)(line), tt::max_pool1d(line, 2));
  expect_same(nn::AvgPool1d({.kernel_size = 3, .stride = 1})(line),
              tt::avg_pool1d(line, {.kernel_size = 3, .stride = 1}));
  expect_same(nn::MaxPool3d(2)(volume), tt::max_pool3d(volume, 2));
  expect_same(nn::AvgPool3d(2)(volume), tt::avg_pool3d(volume, 2));
  expect_same(nn::AdaptiveAvgPool1d(3)(line), tt::adaptive_avg_pool1d(line, 3));
  expect_same(nn::AdaptiveAvgPool3d({2, 1, 4})(volume), tt::adaptive_avg_pool3d(volume, {2, 1, 4}));
  expect_same(nn::AdaptiveMaxPool1d(1)(line), tt::amax(line, 2, true));
  expect_same(nn::AdaptiveMaxPool2d(1)(image), tt::amax(image, {2, 3}, true));
  expect_same(nn::AdaptiveMaxPool3d(1)(volume), tt::amax(volume, {2, 3, 4}, true));
  expect_same(nn::Upsample({.scale_factor = 2})(image), tt::interpolate(image, {.size = {12, 8}}));
  expect_same(nn::PixelUnshuffle(2)(nn::PixelShuffle(2)(image)), image);
  expect_same(nn::ChannelShuffle(2)(line), tt::index_select(line, 1, Wholes({4}, {0, 2, 1, 3})));
  const V patches = nn::Unfold({.kernel_size = 2, .stride = 2})(image);
  expect_same(nn::Fold({.output_size = {6, 4}, .kernel_size = 2, .stride = 2})(patches), image);
  expect_same(nn::LocalResponseNorm(3, {.alpha = 2})(line),
              tt::local_response_norm(line, 3, {.alpha = 2}));
  expect_same(nn::BatchNorm3d(4)(volume),
              tt::batch_norm(volume, {}, {}, {}, {}, {.training = true}));

  const nn::Conv3d conv(4, 6, {2, 3, 1}, {.padding = "same", .dilation = 2, .groups = 2});
  CHECK(conv.weight.shape() == tt::Shape{6, 2, 2, 3, 1});
  expect_same(conv(volume), tt::conv3d(volume, conv.weight, conv.bias,
                                       {.padding = "same", .dilation = 2, .groups = 2}));
  CHECK(nn::ConvTranspose1d(4, 3, 4, {.stride = 2, .padding = 1})(line).shape() ==
        tt::Shape{2, 3, 14});
  CHECK(nn::ConvTranspose3d(4, 3, 2, {.stride = {1, 2, 3}})(volume).shape() ==
        tt::Shape{2, 3, 6, 8, 17});
}

TEST_CASE("errors on sequences and volumes name the op and the shape that were given") {
  const Floats line = tt::zeros({2, 4, 7});
  const Floats volume = tt::zeros({2, 4, 3, 5, 6});
  CHECK_REFUSES(
      tt::max_pool1d(line, 8),
      "max_pool1d: kernel size 8 at dilation 1 does not fit dimension -1 of input [2, 4, 7]");
  CHECK_REFUSES(tt::avg_pool3d(line, 1), "avg_pool3d: input [2, 4, 7] must be");
  CHECK_REFUSES(tt::conv3d(volume, tt::zeros({1, 3, 1, 1, 1})),
                "conv3d: input [2, 4, 3, 5, 6] has 4 channels");
  CHECK_REFUSES(tt::conv3d(volume, tt::zeros({1, 4, 4, 1, 1})), "does not fit dimension -3");
  CHECK_REFUSES(tt::conv_transpose1d(line, tt::zeros({4, 1, 2}), {.output_padding = 1}),
                "conv_transpose1d: output_padding 1");
  CHECK_REFUSES(tt::conv_transpose3d(volume, tt::zeros({4, 2, 1, 1, 1}), tt::zeros({4})),
                "conv_transpose3d: bias [4]");
  CHECK_REFUSES(tt::fold(line, {.output_size = 3, .kernel_size = 2}),
                "has 7 patches, but output size 3 takes 4");
  CHECK_REFUSES(tt::pixel_shuffle(line, 2), "square of upscale_factor 2");
  CHECK_REFUSES(tt::channel_shuffle(line, 3), "multiple of groups 3");
}

}  // namespace
