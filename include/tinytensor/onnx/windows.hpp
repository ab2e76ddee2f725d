// The operators that slide a window over one, two or three dimensions: convolutions and pools.
#pragma once

#include <algorithm>
#include <limits>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/indexing.hpp"
#include "tinytensor/ops/support/window.hpp"

namespace tinytensor::detail::onnx {

/// A window's settings, with an entry for each spatial dimension.
struct Sliding {
  Shape input, size, stride, dilation, before, after;
  std::string_view auto_pad;

  template <class T>
  Sliding(const Call<T>& call, const Shape& kernel) : size(kernel) {
    const Shape shape = call.shape(0);
    check(shape.rank() >= 3 && shape.rank() <= 5, "input ", shape,
          " must be [batch, channels] and then 1 to 3 dimensions");
    input = part(shape, 2, shape.rank());
    check(size.rank() == rank(), "kernel ", size, " does not have the rank of image ", input);
    for (const Index one : size) check_range("its window", "size", one, 1);
    stride = setting(call, "strides", rank(), 1);
    dilation = setting(call, "dilations", rank(), 1);
    const Shape pads = setting(call, "pads", 2 * rank(), 0);
    before = part(pads, 0, rank());
    after = part(pads, rank(), 2 * rank());
    auto_pad = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  }

  /// An attribute of `count` numbers, none below `least`, which is also their default.
  template <class T>
  static Shape setting(const Call<T>& call, std::string_view name, int count, Index least) {
    const Shape values(call.list(name));
    if (values.empty()) return filled(count, least);
    check(values.rank() == count, "the attribute ", name, " needs ", count, " numbers, not ",
          values);
    for (const Index one : values) check_range("the attribute", name, one, least);
    return values;
  }

  [[nodiscard]] int rank() const { return input.rank(); }
  [[nodiscard]] bool keeps_size() const { return auto_pad.starts_with("SAME"); }
  /// From the window's first element to its last.
  [[nodiscard]] Index span(int d) const { return dilation[d] * (size[d] - 1) + 1; }

  void share_padding(int d, Index total) {
    before[d] = total < 0 ? 0 : auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[d] = total - before[d];
  }

  /// Applies auto_pad, for a window that reads the input.
  void settle_padding() {
    for (int d = 0; d < rank() && keeps_size(); ++d) {
      const Index needed = (ceil_div(input[d], stride[d]) - 1) * stride[d] + span(d);
      share_padding(d, std::max<Index>(needed - input[d], 0));
    }
  }

  /// With `ceil_mode` the last window may overhang the padding, if it starts before it.
  [[nodiscard]] Index positions(int d, bool ceil_mode = false) const {
    const Index room = input[d] + before[d] + after[d] - span(d) + (ceil_mode ? stride[d] - 1 : 0);
    check(room >= 0, "kernel ", size, " does not fit image ", input);
    const Index last = room / stride[d];
    return ceil_mode && last * stride[d] >= input[d] + before[d] ? last : last + 1;
  }

  /// What element `tap` of the window reads in a padded input, at each of `count` positions.
  template <class X>
  [[nodiscard]] X tapped(const X& x, int d, Index tap, Index count) const {
    const Index first = tap * dilation[d];
    return slice(x, d + 2, first, first + (count - 1) * stride[d] + 1, stride[d]);
  }
};

/// The last two entries. A sequence is an image of one row, for which `otherwise` stands.
inline Pair plane(const Shape& values, Index otherwise) {
  return {values.rank() > 1 ? values[-2] : otherwise, values[-1]};
}

/// Applies an op for images to a sequence, an image, or each layer of a volume.
template <class T, class Apply>
Variable<T> by_planes(const Variable<T>& x, Apply apply) {
  if (x.dim() == 4) return apply(x);
  if (x.dim() == 3) return squeeze(apply(unsqueeze(x, 2)), 2);
  const Shape in = x.shape();
  const Variable<T> out = apply(reshape(transpose(x, 1, 2), {in[0] * in[2], in[1], in[3], in[4]}));
  return transpose(reshape(out, joined({in[0], in[2]}, part(out.shape(), 1, 4))), 1, 2);
}

/// The weight as `conv2d` wants it; of a volume's weight, one layer.
template <class T>
Variable<T> weight_plane(const Variable<T>& weight, Index layer) {
  if (weight.dim() == 4) return weight;
  return weight.dim() == 3 ? unsqueeze(weight, 2) : select(weight, 2, layer);
}

template <class T>
Sliding kernel_window(const Call<T>& call) {
  const Shape weight = call.shape(1);
  Sliding window(call, part(weight, 2, weight.rank()));
  check(!call.given("kernel_shape") || Shape(call.list("kernel_shape")) == window.size,
        "the attribute kernel_shape does not match weight ", weight);
  return window;
}

template <class T>
AnyVariable convolution(Call<T>& call) {
  Sliding window = kernel_window(call);
  window.settle_padding();
  const bool even = window.before == window.after && window.rank() < 3;
  const Variable<T> x =
      even ? call.real(0) : padded_with(call.real(0), window.before, window.after);
  const Conv2dOptions options{.stride = plane(window.stride, 1),
                              .padding = even ? plane(window.before, 0) : 0,
                              .dilation = plane(window.dilation, 1),
                              .groups = call.integer("group", 1)};
  const auto convolve = [&](const Variable<T>& input, Index layer) {
    return by_planes(input, [&](const Variable<T>& images) {
      return conv2d(images, weight_plane(call.real(1), layer),
                    layer == 0 ? call.optional_real(2) : Variable<T>(), options);
    });
  };
  if (window.rank() < 3) return convolve(x, 0);
  Variable<T> total;
  for (Index layer = 0; layer < window.size[0]; ++layer) {
    const Variable<T> share = convolve(window.tapped(x, 0, layer, window.positions(0)), layer);
    total = layer == 0 ? share : total + share;
  }
  return total;
}

/// The whole transposed convolution, before any of its border is cropped.
template <class T>
Variable<T> spread(const Call<T>& call, const Sliding& window) {
  const ConvTranspose2dOptions options{.stride = plane(window.stride, 1),
                                       .groups = call.integer("group", 1),
                                       .dilation = plane(window.dilation, 1)};
  Variable<T> total;
  for (Index layer = 0; layer < (window.rank() < 3 ? 1 : window.size[0]); ++layer) {
    Variable<T> share = by_planes(call.real(0), [&](const Variable<T>& images) {
      return conv_transpose2d(images, weight_plane(call.real(1), layer), options);
    });
    if (window.rank() < 3) return share;
    const Index reach = (window.input[0] - 1) * window.stride[0];
    const Index first = layer * window.dilation[0];
    const Tensor<T> room = zeros<T>(replaced(share.shape(), 2, reach + window.span(0)));
    share = slice_scatter(room, share, 2, first, first + reach + 1, window.stride[0]);
    total = layer == 0 ? share : total + share;
  }
  return total;
}

template <class T>
AnyVariable transposed_convolution(Call<T>& call) {
  Sliding window = kernel_window(call);
  const Variable<T> full = spread(call, window);
  const Shape extra = Sliding::setting(call, "output_padding", window.rank(), 0);
  const Shape wanted = Sliding::setting(call, "output_shape", window.rank(), 0);
  for (int d = 0; d < window.rank(); ++d) {
    if (wanted[d] > 0 || window.keeps_size()) {
      const Index size = wanted[d] > 0 ? wanted[d] : window.input[d] * window.stride[d];
      window.share_padding(d, full.size(d + 2) + extra[d] - size);
    }
    window.before[d] = -window.before[d];
    window.after[d] = extra[d] - window.after[d];
  }
  const Variable<T> out = padded_with(full, window.before, window.after);
  if (!call.has(2)) return out;
  return out + reshape(call.real(2), replaced(filled(out.dim() - 1, 1), 0, out.size(1)));
}

/// Pools one dimension by combining strided slices, which needs no limit on padding or dilation.
template <class T>
Variable<T> pool_along(const Variable<T>& x, const Sliding& window, int d, bool ceil_mode,
                       bool largest) {
  const Index count = window.positions(d, ceil_mode);
  const Index after =
      (count - 1) * window.stride[d] + window.span(d) - window.before[d] - x.size(d + 2);
  const Shape nothing = filled(window.rank(), 0);
  const Variable<T> room = padded_with(x, replaced(nothing, d, window.before[d]),
                                       replaced(nothing, d, std::max<Index>(after, 0)),
                                       largest ? -std::numeric_limits<double>::infinity() : 0);
  Variable<T> result = window.tapped(room, d, 0, count);
  for (Index tap = 1; tap < window.size[d]; ++tap) {
    const Variable<T> next = window.tapped(room, d, tap, count);
    result = largest ? maximum(result, next) : result + next;
  }
  return result;
}

/// How many elements each of `count` windows averages along one dimension.
template <class T>
Tensor<T> divisors(const Sliding& window, int d, Index count, bool with_padding) {
  const Index low = with_padding ? -window.before[d] : 0;
  const Index high = window.input[d] + (with_padding ? window.after[d] : 0);
  std::vector<T> all(count);
  for (Index position = 0; position < count; ++position) {
    for (Index tap = 0; tap < window.size[d]; ++tap) {
      const Index at = position * window.stride[d] + tap * window.dilation[d] - window.before[d];
      if (at >= low && at < high) all[position] += 1;
    }
  }
  return {replaced(filled(window.rank() - d, 1), 0, count), all};
}

template <class T, bool Largest>
AnyVariable pooled(Call<T>& call) {
  Sliding window(call, call.list("kernel_shape"));
  window.settle_padding();
  const bool ceil_mode = call.flag("ceil_mode") && window.auto_pad == "NOTSET";
  const bool with_padding = call.flag("count_include_pad");
  bool as_pytorch = window.rank() < 3 && window.before == window.after;
  for (int d = 0; d < window.rank(); ++d) {
    as_pytorch = as_pytorch && window.before[d] <= window.size[d] / 2 &&
                 (Largest || window.dilation[d] == 1);
  }
  // The only integers that MaxPool takes have 8 bits, so they pass through T exactly.
  const bool integers = Largest && !call.is_real(0);
  Variable<T> x = integers ? Variable<T>(cast<T>(call.whole(0))) : call.real(0);
  if (as_pytorch) {
    const Pair size = plane(window.size, 1);
    const Pair stride = plane(window.stride, 1);
    const Pair padding = plane(window.before, 0);
    x = by_planes(x, [&](const Variable<T>& images) {
      return Largest ? max_pool2d(images, {.kernel_size = size,
                                           .stride = stride,
                                           .padding = padding,
                                           .dilation = plane(window.dilation, 1),
                                           .ceil_mode = ceil_mode})
                     : avg_pool2d(images, {.kernel_size = size,
                                           .stride = stride,
                                           .padding = padding,
                                           .ceil_mode = ceil_mode,
                                           .count_include_pad = with_padding});
    });
  }
  for (int d = 0; d < window.rank() && !as_pytorch; ++d) {
    x = pool_along(x, window, d, ceil_mode, Largest);
    if (!Largest) x = x / divisors<T>(window, d, x.size(d + 2), with_padding);
  }
  return integers ? AnyVariable(cast<Index>(x.value())) : x;
}

/// Every dimension after the batch and the channels.
inline Dims spatial(const Shape& shape) {
  check(shape.rank() >= 3, "input ", shape, " must be [batch, channels, ...]");
  return part(dimensions({}, shape.rank(), shape.size()), 2, shape.rank());
}

template <class T>
Operators<T> windows() {
  using C = Call<T>&;
  return {
      {"Conv", 2, 3, "auto_pad dilations group kernel_shape pads strides", convolution<T>},
      {"ConvTranspose", 2, 3,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
       transposed_convolution<T>},
      {"MaxPool", 1, 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
       pooled<T, true>},
      {"AveragePool", 1, 1,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
       pooled<T, false>},
      {"GlobalMaxPool", 1, 1, "",
       [](C c) -> AnyVariable { return amax(c.real(0), spatial(c.shape(0)), true); }},
      {"GlobalAveragePool", 1, 1, "",
       [](C c) -> AnyVariable { return mean(c.real(0), spatial(c.shape(0)), true); }},
  };
}

}  // namespace tinytensor::detail::onnx
