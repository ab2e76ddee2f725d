// The operators that join, cut, pick and pad.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/call.hpp"
#include "tinytensor/onnx/widening.hpp"

namespace tinytensor::detail::onnx {

template <class T>
AnyVariable concatenated(Call<T>& call) {
  return call.same_type([&](auto get) {
    std::vector<decltype(get(0))> parts;
    parts.reserve(call.count());
    for (std::size_t i = 0; i < call.count(); ++i) parts.push_back(get(i));
    return cat(parts, call.axis(0));
  });
}

template <class T>
AnyVariable split_up(Call<T>& call) {
  const int d = call.axis(0);
  const Index size = call.shape(0)[d];
  const auto count = static_cast<Index>(call.outputs.size());
  Integers sizes = call.list("split", 1);
  if (sizes.empty()) {
    const Index step = ceil_div(size, count);
    for (Index i = 0; i < count; ++i) sizes.push_back(std::clamp<Index>(size - i * step, 0, step));
  }
  check(sizes.size() == call.outputs.size() && call.integer("num_outputs", count) == count,
        "the number of parts differs from its ", count, " outputs");
  return call.dispatch([&](auto get) {
    const auto parts = split(get(0), sizes, d);
    for (std::size_t i = 0; i < parts.size(); ++i) call.outputs[i] = call.like(0, parts[i]);
    return call.outputs[0];
  });
}

/// Python's `x[start:end:step]` along one dimension.
template <class X>
X stepped(const X& x, int d, Index start, Index end, Index step) {
  check(step != 0, "a step cannot be 0");
  const Index size = x.size(d);
  if (size == 0) return x;
  const auto position = [&](Index at, Index low, Index high) {
    return std::clamp(at < 0 ? at + size : at, low, high);
  };
  if (step > 0) {
    return slice(x, d, position(start, 0, size), position(end, 0, size), std::min(step, size));
  }
  const Index first = position(start, 0, size - 1);
  const Index stop = std::min(first, position(end, -1, size - 1));
  return index_select(x, d, arange<Index>(first, stop, std::max(step, -size)));
}

template <class T>
AnyVariable sliced(Call<T>& call) {
  const Integers starts = call.list("starts", 1);
  const Integers ends = call.list("ends", 2);
  const Shape dims = dimensions(call.list("axes", 3), call.shape(0).rank(), starts.size());
  const Integers steps = call.has(4) ? call.whole(4).to_vector() : Integers(starts.size(), 1);
  check(ends.size() == starts.size() && dims.size() == starts.size() && steps.size() == dims.size(),
        "starts, ends, axes and steps must have one length");
  return call.same_type([&](auto get) {
    auto x = get(0);
    for (int i = 0; i < dims.rank(); ++i) {
      x = stepped(x, static_cast<int>(dims[i]), starts[i], ends[i], steps[i]);
    }
    return x;
  });
}

inline Index from_start(Index at, Index size) {
  check(at >= -size && at < size, "index ", at, " is out of range for size ", size);
  return at < 0 ? at + size : at;
}

/// The second input, as positions from the start of the axis.
template <class T>
Tensor<Index> positions(const Call<T>& call) {
  const Index size = call.shape(0)[call.axis(0)];
  return each(call.whole(1), [&](Index at) { return from_start(at, size); });
}

template <class T>
AnyVariable gathered(Call<T>& call) {
  const int d = call.axis(0);
  const Shape in = call.shape(0);
  const Shape shape = joined(joined(part(in, 0, d), call.shape(1)), part(in, d + 1, in.rank()));
  const Tensor<Index> index = reshape(positions(call), {call.shape(1).numel()});
  if (is_narrow(call.dtype(0))) {
    call.output_types[0] = call.type(0);
    const RawTensor rows = selected(node_of(call.value(0))->value, d, index.to_vector());
    return widen<T>(any_leaf(rows.view(shape, row_major_strides(shape))));
  }
  return call.same_type([&](auto get) { return shaped(index_select(get(0), d, index), shape); });
}

template <class T>
AnyVariable gathered_elements(Call<T>& call) {
  return call.same_type([&](auto get) { return gather(get(0), call.axis(0), positions(call)); });
}

/// Each row of the second input gives the coordinates of one slice of the first, after the batch's
/// own. The result numbers those slices in row-major order.
template <class T>
Integers slice_numbers(const Call<T>& call) {
  const Shape in = call.shape(0);
  const Shape rows = part(call.shape(1), 0, call.shape(1).rank() - 1);
  const Index depth = call.shape(1)[-1];
  const int first = dimension(call.integer("batch_dims", 0), std::min(in.rank(), rows.rank() + 1));
  check(depth >= 1 && depth <= in.rank() - first && part(in, 0, first) == part(rows, 0, first),
        "indices ", call.shape(1), " do not fit data ", in);
  const int last = first + static_cast<int>(depth);
  const Integers coordinates = call.whole(1).to_vector();
  const Index rows_per_batch = part(rows, first, rows.rank()).numel();
  Integers slices(rows.numel());
  for (Index row = 0; row < rows.numel(); ++row) {
    slices[row] = row / rows_per_batch;
    for (int d = first; d < last; ++d) {
      slices[row] = slices[row] * in[d] + from_start(coordinates[row * depth + d - first], in[d]);
    }
  }
  return slices;
}

template <class T>
AnyVariable gathered_by_coordinates(Call<T>& call) {
  const Integers slices = slice_numbers(call);
  const Shape in = call.shape(0);
  const Shape rows = erased(call.shape(1), call.shape(1).rank() - 1);
  const int last = dimension(call.integer("batch_dims", 0), std::min(in.rank(), rows.rank() + 1)) +
                   static_cast<int>(call.shape(1)[-1]);
  const Shape rest = part(in, last, in.rank());
  return call.same_type([&](auto get) {
    const auto table = reshape(get(0), {part(in, 0, last).numel(), rest.numel()});
    return reshape(index_select(table, 0, vector_of(slices)), joined(rows, rest));
  });
}

/// A row for each dimension, and a column for each element that is not zero.
template <class T>
AnyVariable nonzero_coordinates(Call<T>& call) {
  const Shape shape = call.shape(0);
  const AnyVariable mask = call.dispatch([](auto get) { return cast<bool>(value_of(get(0))); });
  const Tensor<bool> dense = mask.as<bool>().value().contiguous();
  Integers places;
  for (Index i = 0; i < dense.numel(); ++i) {
    if (dense.data()[i]) places.push_back(i);
  }
  Integers coordinates;
  for (int d = 0; d < shape.rank(); ++d) {
    const Index stride = part(shape, d + 1, shape.rank()).numel();
    for (const Index place : places) coordinates.push_back(place / stride % shape[d]);
  }
  call.output_types[0] = int64_type;
  return Tensor<Index>({shape.rank(), static_cast<Index>(places.size())}, coordinates);
}

template <class T>
AnyVariable top_elements(Call<T>& call) {
  const Index count = call.has(1) ? call.whole(1).item() : call.template attribute<Index>("k");
  return call.same_type([&](auto get) {
    const auto top = topk(get(0), count, call.axis(-1), call.flag("largest", true));
    call.give(1, value_of(top.indices), int64_type);
    return top.values;
  });
}

/// Pads each dimension with a value. A negative amount crops.
template <class X>
X padded_with(const X& x, const Shape& before, const Shape& after, double value = 0) {
  Integers amounts;
  for (int d = before.rank(); d-- > 0;) amounts.insert(amounts.end(), {before[d], after[d]});
  while (!amounts.empty() && amounts.back() == 0 && amounts[amounts.size() - 2] == 0) {
    amounts.resize(amounts.size() - 2);
  }
  return amounts.empty() ? x : pad(x, amounts, {.value = value});
}

/// Pads one dimension with its own elements. Unlike `pad`, it takes any dimension and any amount.
template <class X>
X padded_from_inside(const X& x, int d, Index before, Index after, std::string_view mode) {
  const Index first = std::max<Index>(-before, 0);
  const Index size = x.size(d) - first - std::max<Index>(-after, 0);
  check(size > 0, "axis ", d, " of shape ", x.shape(), " has no elements left to repeat");
  const Index period = mode == "wrap" ? size : std::max<Index>(2 * size - 2, 1);
  const auto source = [&](Index at) {
    if (mode == "edge") return first + std::clamp<Index>(at, 0, size - 1);
    const Index phase = (at % period + period) % period;
    return first + (phase < size ? phase : period - phase);
  };
  const Index end = size + std::max<Index>(after, 0);
  return index_select(x, d, each(arange<Index>(-std::max<Index>(before, 0), end), source));
}

template <class T>
AnyVariable padded(Call<T>& call) {
  const int rank = call.shape(0).rank();
  const Shape dims = dimensions(call.list("axes", 3), rank, rank);
  const Integers pads = call.list("pads", 1);
  check(pads.size() == 2 * dims.size(), "it needs two pads for each of ", dims.size(),
        " axes, but has ", pads.size());
  constexpr Index most = Index{1} << 24U;
  for (const Index amount : pads) {
    check(amount >= -most && amount <= most, "a pad of ", amount, " passes the limit of ", most);
  }
  Shape before = filled(rank, 0);
  Shape after = before;
  for (int i = 0; i < dims.rank(); ++i) {
    before[dims[i]] = pads[i];
    after[dims[i]] = pads[dims.size() + i];
  }
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  return call.same_type([&](auto get) {
    auto x = get(0);
    if (mode == "constant") {
      using U = ElementOf<decltype(x)>;
      const U otherwise = Floating<U> ? static_cast<U>(call.number("value", 0)) : U{0};
      const U value = call.has(2) ? get(2).item() : otherwise;
      // One end may crop past the input, into the other end's padding, so that is added first.
      constexpr auto keep = [](Shape amounts, Index sign) {
        for (Index& amount : amounts) amount = amount * sign > 0 ? amount : 0;
        return amounts;
      };
      if constexpr (Floating<U>) {
        x = padded_with(x, keep(before, 1), keep(after, 1), value);
      } else {
        // `pad` takes its value as a double, which does not hold every int64.
        const auto added = padded_with(zeros_like(x), keep(before, 1), keep(after, 1), 1);
        x = padded_with(x, keep(before, 1), keep(after, 1)) + added * value;
      }
      return padded_with(x, keep(before, -1), keep(after, -1));
    }
    for (int d = 0; d < rank; ++d) {
      if (before[d] != 0 || after[d] != 0) x = padded_from_inside(x, d, before[d], after[d], mode);
    }
    return x;
  });
}

template <class T>
AnyVariable triangle(Call<T>& call) {
  const Index diagonal = call.has(1) ? call.whole(1).item() : 0;
  return call.same_type([&](auto get) {
    return call.flag("upper", true) ? triu(get(0), diagonal) : tril(get(0), diagonal);
  });
}

/// An index that is out of range gives a row with no "on" value.
template <class T>
AnyVariable one_hot_rows(Call<T>& call) {
  const auto integers = [&](std::size_t input) {
    return call.is_real(input) ? cast<Index>(call.real(input).value()) : call.whole(input);
  };
  const Tensor<Index> indices = integers(0);
  const Index depth = integers(1).item();
  check(depth > 0, "its depth is ", depth, ", but must be positive");
  call.require_shape(2, {2});
  const int axis = dimension(call.integer("axis", -1), indices.dim() + 1);
  const Tensor<Index> given = unsqueeze(indices, axis);
  const Tensor<Index> classes =
      reshape(arange(depth), replaced(filled(given.dim(), 1), axis, depth));
  const Tensor<bool> on = (given == classes) | (given == classes - depth);
  call.output_types[0] = call.type(2);
  return call.same_type(
      [&](auto get) { return where(on, select(get(2), 0, 1), select(get(2), 0, 0)); }, 2);
}

template <class T>
AnyVariable identity_like(Call<T>& call) {
  const Shape shape = call.shape(0);
  check(shape.rank() == 2, "its input is ", shape, ", not a matrix");
  const Index number = call.output_types[0] = call.integer("dtype", call.type(0));
  const StoredType* const type = stored_type(number);
  check(type != nullptr, "it cannot give type ", type_name(number));
  const Tensor<bool> ones =
      arange(shape[1]) - unsqueeze(arange(shape[0]), 1) == call.integer("k", 0);
  if (type->read_as == DType::boolean) return ones;
  return is_floating(type->read_as) ? AnyVariable(cast<T>(ones)) : AnyVariable(cast<Index>(ones));
}

template <class T>
Operators<T> indexing() {
  return {
      {"Concat", 1, any_number, "axis", concatenated<T>},
      {"Split", 1, 2, "axis split num_outputs", split_up<T>, any_number},
      {"Slice", 1, 5, "starts ends axes", sliced<T>},
      {"Gather", 2, 2, "axis", gathered<T>},
      {"GatherElements", 2, 2, "axis", gathered_elements<T>},
      {"GatherND", 2, 2, "batch_dims", gathered_by_coordinates<T>},
      {"NonZero", 1, 1, "", nonzero_coordinates<T>},
      {"OneHot", 3, 3, "axis", one_hot_rows<T>, 1, 0},
      {"EyeLike", 1, 1, "dtype k", identity_like<T>, 1, 0},
      {"TopK", 1, 2, "axis k largest sorted", top_elements<T>, 2},
      {"Pad", 1, 4, "mode pads value", padded<T>, 1, 1},
      {"Trilu", 1, 2, "upper", triangle<T>},
  };
}

}  // namespace tinytensor::detail::onnx
