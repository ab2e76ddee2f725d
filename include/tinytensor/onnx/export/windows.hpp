// The exports of the convolutions and pools.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/export/elementwise.hpp"
#include "tinytensor/onnx/export/shapes.hpp"

namespace tinytensor::detail::onnx::exporting {

/// The op's padding, at the starts and then at the ends.
inline Integers both_pads(const Op& op) {
  const Shape padding = op.per_side("padding", 0);
  return integers_of(joined(padding, padding));
}

inline std::vector<Attribute> convolution_attributes(const Op& op, const Integers& pads) {
  return {{"strides", op.per_side("stride", 1)},
          {"pads", pads},
          {"dilations", op.per_side("dilation", 1)},
          {"group", op.integer("groups", 1)}};
}

inline Value convolved(const Op& op) {
  return node("Conv", {op["input"], op["weight"], op.tensor("bias")},
              convolution_attributes(op, both_pads(op)));
}

inline Value spread(const Op& op) {
  const Integers extra = op.per_side("output_padding", 0);
  const Integers stride = op.per_side("stride", 1);
  if (std::equal(extra.begin(), extra.end(), stride.begin(), std::less())) {
    std::vector<Attribute> attributes = convolution_attributes(op, both_pads(op));
    attributes.push_back({"output_padding", extra});
    return node("ConvTranspose", {op["input"], op["weight"], op.tensor("bias")}, attributes);
  }
  // Runtimes refuse an output padding of a whole stride, so a Pad sets both ends.
  const Integers padding = op.per_side("padding", 0);
  const std::size_t rank = extra.size() + 2;
  Integers pads(2 * rank);
  for (std::size_t d = 2; d < rank; ++d) {
    pads[d] = -padding[d - 2];
    pads[rank + d] = extra[d - 2] - padding[d - 2];
  }
  const Value whole = node("ConvTranspose", {op["input"], op["weight"]},
                           convolution_attributes(op, Integers(2 * extra.size())));
  const Value out = node("Pad", {whole, pads});
  return op.has("bias") ? out + per_channel(op["bias"], op.shape().rank()) : out;
}

/// Runtimes differ over `ceil_mode`, so the room that the last windows need is added by a Pad.
struct Pool {
  Shape input, kernel, stride, padding, dilation, output, overhang;

  explicit Pool(const Op& op)
      : input(part(op.shape(), 2, op.shape().rank())),
        kernel(op.per_side("kernel_size", 0)),
        stride(op.has("stride") ? Shape(op.per_side("stride", 0)) : kernel),
        padding(op.per_side("padding", 0)),
        dilation(op.per_side("dilation", 1)),
        output(part(op.result, op.result.rank() - input.rank(), op.result.rank())) {
    for (int d = 0; d < input.rank(); ++d) {
      const Index reach = (output[d] - 1) * stride[d] + dilation[d] * (kernel[d] - 1) + 1;
      overhang.push_back(std::max<Index>(reach - input[d] - 2 * padding[d], 0));
    }
  }

  [[nodiscard]] bool overhangs() const { return overhang != filled(input.rank(), 0); }

  [[nodiscard]] Value with_room(const Value& x, double filler) const {
    Integers pads(input.size() + 4);
    pads.insert(pads.end(), overhang.begin(), overhang.end());
    return overhangs() ? node("Pad", {x, pads, filler}) : x;
  }

  /// The window's attributes, and one more.
  [[nodiscard]] std::vector<Attribute> attributes(const Attribute& own) const {
    return {{"kernel_shape", integers_of(kernel)},
            {"strides", integers_of(stride)},
            {"pads", integers_of(joined(padding, padding))},
            own};
  }
};

/// With two outputs, the result is ONNX's indices.
inline Value window_maxima(const Op& op, int outputs = 1) {
  const Pool pool(op);
  const Value room = pool.with_room(op.tensor("input"), -std::numeric_limits<double>::infinity());
  return node("MaxPool", {room}, pool.attributes({"dilations", integers_of(pool.dilation)}),
              outputs);
}

/// ONNX counts through the whole padded batch, and PyTorch through one image.
inline Value places_of_maxima(const Op& op) {
  const Pool pool(op);
  Value rest = giving(DType::int64, window_maxima(op, 2));
  Value place = op.full({}, 0);
  double stride = 1;
  for (int d = pool.input.rank(); d-- > 0;) {
    const auto size = static_cast<double>(pool.input[d] + pool.overhang[d]);
    place = place + node("Mod", {rest, size}) * stride;
    rest = rest / size;
    stride *= static_cast<double>(pool.input[d]);
  }
  return place;
}

/// Dimension `d` becomes two: positions that are `far` apart, and from each of them
/// positions that are `near` apart. `counts` says how many of each.
inline Value in_windows(const Value& x, Index d, Pair counts, Index far, Index near) {
  Integers places = counting(counts.height * counts.width);
  for (Index& at : places) at = at / counts.width * far + at % counts.width * near;
  const Value index = constant(*x.writer, {counts.height, counts.width}, places, DType::int64);
  return node("Gather", {x, index}, {{"axis", d}});
}

/// As AveragePool when it counts the padding. ONNX Runtime lacks that operator for doubles.
inline Value gathered_means(const Value& input, const Pool& pool) {
  const Shape padding = joined({0, 0}, pool.padding);
  Integers pads = integers_of(padding);
  pads.insert(pads.end(), padding.begin(), padding.end());
  Value x = node("Pad", {pool.with_room(input, 0), pads});
  for (int d = 0; d < pool.input.rank(); ++d) {
    x = reduce("ReduceMean",
               in_windows(x, d + 2, {pool.output[d], pool.kernel[d]}, pool.stride[d], 1), {d + 3},
               false);
  }
  return x;
}

inline Value window_means(const Op& op) {
  const Pool pool(op);
  const bool with_padding = op.flag("count_include_pad", true);
  const auto average = [&](bool counts_padding) {
    return node("AveragePool", {pool.with_room(op["input"], 0)},
                pool.attributes({"count_include_pad", static_cast<Index>(counts_padding)}));
  };
  const bool doubles = op.dtype == DType::float64;
  if (!doubles && !pool.overhangs() && !op.has("divisor_override")) return average(with_padding);
  Value means = doubles ? gathered_means(op["input"], pool) : average(true);
  const auto whole = static_cast<double>(pool.kernel.numel());
  if (op.has("divisor_override")) return means * (whole / op.number("divisor_override", 1));
  // Each dimension has a factor that leaves out of the count what PyTorch leaves out.
  for (int d = 0; d < pool.input.rank(); ++d) {
    const Index margin = with_padding ? pool.padding[d] : 0;
    std::vector<double> factors;
    for (Index i = 0; i < pool.output[d]; ++i) {
      const Index start = i * pool.stride[d] - pool.padding[d];
      const Index count =
          std::min(start + pool.kernel[d], pool.input[d] + margin) - std::max(start, -margin);
      factors.push_back(static_cast<double>(pool.kernel[d]) / static_cast<double>(count));
    }
    means =
        means * constant(op.writer, joined({pool.output[d]}, filled(pool.input.rank() - 1 - d, 1)),
                         factors, op.dtype);
  }
  return means;
}

/// Windows may differ in size, so along each dimension each is a slice of its own.
inline Value adaptive_means(const Op& op) {
  const Shape shape = op.shape();
  const Shape output = part(op.result, op.result.rank() - shape.rank() + 2, op.result.rank());
  if (output.numel() == 1) return node("GlobalAveragePool", {op["input"]});
  Value x = op["input"];
  for (Index d = 2; d < shape.rank(); ++d) {
    const Index count = output[d - 2];
    std::vector<Input> means;
    for (Index i = 0; i < count && count != shape[d]; ++i) {
      const Value window =
          slice_of(x, d, i * shape[d] / count, ceil_div((i + 1) * shape[d], count));
      means.emplace_back(reduce("ReduceMean", window, {d}, true));
    }
    if (!means.empty()) x = node("Concat", means, {{"axis", d}});
  }
  return x;
}

inline Exports windows() {
  constexpr std::string_view convolution = "input weight bias stride padding dilation groups";
  constexpr std::string_view transpose =
      "input weight bias stride padding output_padding groups dilation";
  constexpr std::string_view largest =
      "input kernel_size stride padding dilation ceil_mode return_indices";
  constexpr std::string_view average =
      "input kernel_size stride padding ceil_mode count_include_pad divisor_override";
  return {
      {"conv1d", convolution, convolved, 3},
      {"conv2d", convolution, convolved, 4},
      {"conv_transpose2d", transpose, spread, 4},
      {"max_pool2d", largest, [](const Op& op) { return window_maxima(op); }, 4},
      {"max_pool2d[1]", largest, places_of_maxima, 4},
      {"avg_pool2d", average, window_means, 4},
      {"adaptive_avg_pool2d", "input output_size", adaptive_means, 4},
  };
}

}  // namespace tinytensor::detail::onnx::exporting
