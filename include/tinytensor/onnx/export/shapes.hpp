// The exports of the ops that rearrange, cut, join and pad.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/onnx/export/op.hpp"

namespace tinytensor::detail::onnx::exporting {

inline constexpr Index far_end = std::numeric_limits<Index>::max();

/// 0, 1 and so on.
inline Integers counting(Index count) {
  Integers all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// An op that keeps the elements in their order.
inline Export reshaping(std::string_view function, std::string_view parameters) {
  return {function, parameters, [](const Op& op) { return in_shape(op["input"], op.result); }};
}

inline Value transposed(const Value& x, int rank, Index first, Index second) {
  Integers order = counting(rank);
  std::swap(order[first < 0 ? first + rank : first], order[second < 0 ? second + rank : second]);
  return node("Transpose", {x}, {{"perm", order}});
}

inline Value permuted(const Op& op) {
  Integers order = op.integers("dims");
  for (Index& d : order) d = wrap_dim("permute", d, op.shape());
  return order.empty() ? op["input"] : node("Transpose", {op["input"]}, {{"perm", order}});
}

/// `input[..., start:end:step, :]`.
inline Value subscripted(const Op& op) {
  const Words items = op.items("index");
  Value x = op["input"];
  Index d = 0;
  for (std::size_t i = 0; i < items.size(); ++i, ++d) {
    if (items[i] == "...") d = static_cast<Index>(i) - static_cast<Index>(items.size());
    if (items[i] == "..." || items[i] == ":") continue;
    const Words bounds = split_at(':', items[i]);
    check(bounds.size() > 1, "the index ", items[i], " is no slice");
    const auto bound = [&](std::size_t place, Index open) {
      return place < bounds.size() && !bounds[place].empty() ? parse_integer(bounds[place]) : open;
    };
    x = slice_of(x, d, bound(0, 0), bound(1, far_end), bound(2, 1));
  }
  return x;
}

inline Value narrowed(const Op& op) {
  const Index given = op.integer("start", 0);
  const Index start = given < 0 ? given + op.shape()[op.dim()] : given;
  return slice_of(op["input"], op.dim(), start, start + op.result[op.dim()]);
}

/// It joins the two tensors, and picks from both.
inline Value with_slice(const Op& op) {
  const Index d = op.dim();
  const Index size = op.result[d];
  const Index given = op.integer("start", 0);
  const Index start = given < 0 ? std::max<Index>(given + size, 0) : given;
  Integers sources = counting(size);
  for (Index i = 0; i < op.shape("src")[d]; ++i)
    sources[start + i * op.integer("step", 1)] = size + i;
  const Value both = node("Concat", {op["input"], op["src"]}, {{"axis", d}});
  return node("Gather", {both, sources}, {{"axis", d}});
}

inline Value concatenated(const Op& op, bool stacks) {
  const Index d = op.integer("dim", 0);
  std::vector<Input> parts;
  for (const Value& part : op.tensors("tensors")) {
    parts.emplace_back(stacks ? node("Unsqueeze", {part, Shape{d}}) : part);
  }
  return node("Concat", parts, {{"axis", d}});
}

inline Value flipped(const Op& op) {
  Value x = op["input"];
  for (const Index d : op.integers("dims")) x = slice_of(x, d, -1, -far_end, -1);
  return x;
}

inline Value triangle(const Op& op, bool upper) {
  const Value diagonal = constant(op.writer, {}, Integers{op.integer("diagonal", 0)}, DType::int64);
  return node("Trilu", {op["input"], diagonal}, {{"upper", static_cast<Index>(upper)}});
}

inline Value padded(const Op& op) {
  const Integers amounts = op.integers("pad");
  const std::size_t rank = op.shape().size();
  Integers added(2 * rank);
  Integers cropped(2 * rank);
  for (std::size_t i = 0; i < amounts.size(); ++i) {
    (amounts[i] > 0 ? added : cropped)[i % 2 * rank + rank - 1 - i / 2] = amounts[i];
  }
  const auto crop = [&](const Value& x) {
    return cropped == Integers(2 * rank) ? x : node("Pad", {x, cropped});
  };
  const std::string mode = op.word("mode", "constant");
  // Only circular padding repeats what is left after cropping.
  if (mode == "circular") return node("Pad", {crop(op["input"]), added}, {{"mode", "wrap"}});
  if (mode == "constant") return crop(node("Pad", {op["input"], added, op.number("value", 0)}));
  return crop(
      node("Pad", {op["input"], added}, {{"mode", mode == "reflect" ? "reflect" : "edge"}}));
}

/// The index of a gather or a scatter, with a dimension if it has none.
inline Value index_of(const Op& op) {
  return op.shape("index").empty() ? in_shape(op.tensor("index"), {1}) : op.tensor("index");
}

inline Value scattered(const Op& op, const std::string& reduction) {
  const Shape used = op.shape("index").empty() ? Shape{1} : op.shape("index");
  if (used.numel() == 0) return op["input"];
  const Value source = op.is_tensor("src") && !op.shape("src").empty()
                           ? node("Slice", {op["src"], filled(used.rank(), 0), used})
                           : node("Expand", {op["src"], used});
  return node("ScatterElements", {op["input"], index_of(op), source},
              {{"axis", op.dim()}, {"reduction", reduction}});
}

/// Each of "calls" is `index_select(dim, torch.tensor([...]))`.
inline Value selected_by_lists(const Op& op) {
  Value x = op["input"];
  for (const std::string& call : op.items("calls")) {
    const Words arguments = Spelling("torch." + call).arguments;
    const std::string list = Spelling(arguments.at(1)).arguments.at(0);
    Integers places;
    for (const std::string& at : split_at(',', list.substr(1, list.size() - 2))) {
      places.push_back(parse_integer(at));
    }
    x = node("Gather", {x, places}, {{"axis", parse_integer(arguments[0])}});
  }
  return x;
}

inline Exports shaping() {
  using O = const Op&;
  return {
      reshaping("reshape", "input shape"),
      reshaping("flatten", "input start_dim end_dim"),
      reshaping("squeeze", "input dim"),
      reshaping("unsqueeze", "input dim"),
      {"transpose", "input dim0 dim1",
       [](O op) {
         return transposed(op["input"], op.shape().rank(), op.integer("dim0", 0),
                           op.integer("dim1", 0));
       },
       1},
      {"clone", "input", [](O op) { return op["input"]; }},
      {"permute", "input dims", permuted},
      {"expand", "input size",
       [](O op) {
         return node("Expand", {op["input"], op.result});
       }},
      {"repeat", "input sizes",
       [](O op) {
         const Shape shape = joined(filled(op.result.rank() - op.shape().rank(), 1), op.shape());
         return node("Tile", {in_shape(op["input"], shape), op.integers("sizes")});
       }},
      {"cat", "tensors dim", [](O op) { return concatenated(op, false); }},
      {"stack", "tensors dim", [](O op) { return concatenated(op, true); }},
      {"flip", "input dims", flipped, 1},
      {"tril", "input diagonal", [](O op) { return triangle(op, false); }},
      {"triu", "input diagonal", [](O op) { return triangle(op, true); }},
      {"pad", "input pad mode value", padded},
  };
}

inline Exports indexing() {
  using O = const Op&;
  return {
      {"getitem", "input index", subscripted},
      {"narrow", "input dim start length", narrowed},
      {"select", "input dim index",
       [](O op) {
         return node("Gather", {op["input"], op.as(DType::int64, "index")}, {{"axis", op.dim()}});
       }},
      {"slice_scatter", "input src dim start end step", with_slice},
      {"index_select", "input dim index",
       [](O op) {
         return node("Gather", {op["input"], index_of(op)}, {{"axis", op.dim()}});
       },
       1},
      {"gather", "input dim index",
       [](O op) {
         const Value picked =
             node("GatherElements", {op["input"], index_of(op)}, {{"axis", op.dim()}});
         return op.result.empty() ? in_shape(picked, {}) : picked;
       },
       1},
      {"scatter_add", "input dim index src", [](O op) { return scattered(op, "add"); }, 1},
      {"index_select_by_lists", "input calls", selected_by_lists},
      {"embedding", "input weight padding_idx scale_grad_by_freq",
       [](O op) {
         return node("Gather", {op["weight"], op.tensor("input")});
       }},
  };
}

}  // namespace tinytensor::detail::onnx::exporting
