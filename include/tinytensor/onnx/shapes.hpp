// The operators that make constants, and that read or rearrange shapes.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <vector>

#include "tinytensor/onnx/call.hpp"
#include "tinytensor/ops/support/window.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor::detail::onnx {

template <class T>
AnyVariable constant(Call<T>& call) {
  if (call.given("value_int")) return full<Index>({}, call.integer("value_int", 0));
  if (call.given("value_ints")) return vector_of(call.list("value_ints"));
  if (call.given("value_float")) return full<T>({}, call.number("value_float", 0));
  if (!call.given("value_floats")) return any_leaf(call.stored_value());
  const auto& values = call.template attribute<std::vector<double>>("value_floats");
  return Tensor<T>({static_cast<Index>(values.size())}, {values.begin(), values.end()});
}

template <class T>
AnyVariable constant_of_shape(Call<T>& call) {
  const Shape shape(call.whole(0).to_vector());
  if (!call.given("value")) return zeros<T>(shape);
  const RawTensor& value = call.stored_value();
  check(value.numel() == 1, "the attribute value must have one element, not shape ", value.shape);
  check_shape("its input", shape);
  return any_leaf(contiguous(value.view(shape, filled(shape.rank(), 0))));
}

/// With a seed, each run draws the same numbers. They are not those of other runtimes.
template <class T>
AnyVariable normal_noise(Call<T>& call) {
  const Index type = call.integer("dtype", call.type(0));
  check(stored_type(type) != nullptr && is_floating(stored_type(type)->read_as),
        "it cannot draw numbers of type ", type_name(type));
  call.output_types[0] = type;
  Generator seeded(std::bit_cast<std::uint64_t>(call.number("seed", 0)));
  const Tensor<T> noise =
      randn<T>(call.shape(0), call.given("seed") ? seeded : default_generator());
  return noise * call.number("scale", 1) + call.number("mean", 0);
}

template <class T>
AnyVariable range(Call<T>& call) {
  return call.same_type([](auto get) {
    const auto start = get(0).item();
    const auto limit = get(1).item();
    const auto step = get(2).item();
    // ONNX gives an empty range where PyTorch refuses.
    const bool wrong_way = step > 0 ? limit < start : limit > start;
    return arange<std::remove_const_t<decltype(start)>>(start, wrong_way ? start : limit, step);
  });
}

template <class T>
AnyVariable shape_of(Call<T>& call) {
  const Shape shape = call.shape(0);
  const Index rank = shape.rank();
  const auto position = [&](Index at) {
    return std::clamp<Index>(at < 0 ? at + rank : at, 0, rank);
  };
  const Index start = position(call.integer("start", 0));
  const Index end = std::max(start, position(call.integer("end", rank)));
  call.output_types[0] = int64_type;
  return vector_of({shape.begin() + start, shape.begin() + end});
}

template <class T>
AnyVariable element_count(Call<T>& call) {
  call.output_types[0] = int64_type;
  return full<Index>({}, call.shape(0).numel());
}

template <class T>
AnyVariable with_shape(const Call<T>& call, const Shape& shape) {
  return call.same_type([&](auto get) { return reshape(get(0), shape); });
}

template <class T>
AnyVariable reshape_to(Call<T>& call) {
  Shape shape(call.whole(1).to_vector());
  for (int d = 0; d < shape.rank(); ++d) {
    if (shape[d] == 0 && !call.flag("allowzero")) shape[d] = call.shape(0)[d];
  }
  return with_shape(call, shape);
}

/// The dimensions before `axis` as rows, and the others as columns.
inline Shape as_matrix(const Shape& shape, Index axis) {
  const int d = axis == shape.rank() ? shape.rank() : dimension(axis, shape.rank());
  return {part(shape, 0, d).numel(), part(shape, d, shape.rank()).numel()};
}

template <class T>
AnyVariable squeezed(Call<T>& call) {
  const Shape shape = call.shape(0);
  const Shape dims = dimensions(call.list("axes", 1), shape.rank());
  Shape kept;
  for (int d = 0; d < shape.rank(); ++d) {
    const bool goes = dims.empty() ? shape[d] == 1 : std::count(dims.begin(), dims.end(), d) > 0;
    check(!goes || shape[d] == 1, "axis ", d, " of shape ", shape, " does not have size 1");
    if (!goes) kept.push_back(shape[d]);
  }
  return with_shape(call, kept);
}

template <class T>
AnyVariable unsqueezed(Call<T>& call) {
  Shape shape = call.shape(0);
  const Integers axes = call.list("axes", 1);
  Shape dims = dimensions(axes, static_cast<Index>(shape.size() + axes.size()));
  std::sort(dims.begin(), dims.end());
  for (const Index d : dims) shape = inserted(shape, static_cast<int>(d), 1);
  return with_shape(call, shape);
}

template <class T>
AnyVariable transposed(Call<T>& call) {
  Shape order(call.list("perm"));
  if (order.empty()) {
    for (int d = call.shape(0).rank(); d-- > 0;) order.push_back(d);
  }
  return call.same_type([&](auto get) { return permute(get(0), order); });
}

template <class T>
AnyVariable expanded(Call<T>& call) {
  const Shape wanted(call.whole(1).to_vector());
  check_shape("its second input", wanted);
  const Shape shape = broadcast_shapes("its inputs", call.shape(0), wanted);
  return call.same_type([&](auto get) { return expand(get(0), shape); });
}

template <class T>
AnyVariable tiled(Call<T>& call) {
  const Shape counts(call.whole(1).to_vector());
  return call.same_type([&](auto get) { return repeat(get(0), counts); });
}

/// DepthToSpace, or its inverse. The mode says whether a block's position is the slower part of
/// the channel's number (DCR) or the faster (CRD).
template <class T, bool ToSpace>
AnyVariable move_blocks(Call<T>& call) {
  const Shape in = call.shape(0);
  const Index b = call.integer("blocksize", 0);
  check_range("its attribute", "blocksize", b, 1);
  check(in.rank() == 4 && (ToSpace ? in[1] % (b * b) == 0 : in[2] % b == 0 && in[3] % b == 0),
        "shape ", in, " must be [batch, channels, height, width], in whole blocks of ", b);
  const bool slower = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Index c = ToSpace ? in[1] / (b * b) : in[1];
  const Index h = ToSpace ? in[2] : in[2] / b;
  const Index w = ToSpace ? in[3] : in[3] / b;
  check_shape("its result", {in[0], c, h, w, b, b});
  return call.same_type([&](auto get) {
    if constexpr (ToSpace) {
      const Shape blocks = slower ? Shape{in[0], b, b, c, h, w} : Shape{in[0], c, b, b, h, w};
      const Shape order = slower ? Shape{0, 3, 4, 1, 5, 2} : Shape{0, 1, 4, 2, 5, 3};
      return reshape(permute(reshape(get(0), blocks), order), {in[0], c, h * b, w * b});
    } else {
      const Shape order = slower ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
      return reshape(permute(reshape(get(0), {in[0], c, h, b, w, b}), order),
                     {in[0], c * b * b, h, w});
    }
  });
}

template <class T>
Operators<T> shaping() {
  using C = Call<T>&;
  return {
      {"Identity", 1, 1, "", [](C c) { return c.value(0); }},
      {"Constant", 0, 0, "value value_float value_floats value_int value_ints", constant<T>},
      {"ConstantOfShape", 1, 1, "value", constant_of_shape<T>},
      {"RandomNormalLike", 1, 1, "dtype mean scale seed", normal_noise<T>, 1, 0},
      {"Range", 3, 3, "stash_type", range<T>, 1, 0},
      {"Shape", 1, 1, "start end", shape_of<T>},
      {"Size", 1, 1, "", element_count<T>},
      {"Reshape", 2, 2, "allowzero", reshape_to<T>},
      {"Flatten", 1, 1, "axis",
       [](C c) { return with_shape(c, as_matrix(c.shape(0), c.integer("axis", 1))); }},
      {"Squeeze", 1, 2, "axes", squeezed<T>},
      {"Unsqueeze", 1, 2, "axes", unsqueezed<T>},
      {"Transpose", 1, 1, "perm", transposed<T>},
      {"Expand", 2, 2, "", expanded<T>},
      {"Tile", 2, 2, "", tiled<T>},
      {"DepthToSpace", 1, 1, "blocksize mode", move_blocks<T, true>},
      {"SpaceToDepth", 1, 1, "blocksize mode", move_blocks<T, false>},
  };
}

}  // namespace tinytensor::detail::onnx
