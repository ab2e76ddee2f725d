// The op cases for norms, attention, average pooling, joins, masks and the further losses.
#pragma once

#include <vector>

#include "op_cases.hpp"

namespace op_cases {

template <class T>
void add_norms(Table<T>& table) {
  // From less than one vector to several blocks of rows, with a tail in both directions.
  for (const tt::Shape& shape : {tt::Shape{3, 2}, {2, 3, 37}, {301, 70}}) {
    table.add("layer_norm", [=](Inputs<T>& in) {
      const std::vector leaves{in.normal(shape), in.normal({shape[-1]}), in.normal({shape[-1]})};
      return tt::layer_norm(leaves[0], shape[-1], leaves[1], leaves[2]);
    });
    table.add("rms_norm", [=](Inputs<T>& in) {
      const auto x = in.normal(shape);
      return tt::rms_norm(x, shape[-1], in.normal({shape[-1]}));
    });
  }
  for (const tt::Shape& shape : {tt::Shape{4, 3}, {3, 37, 5}, {3, 18, 15, 13}}) {
    for (const bool training : {false, true}) {
      table.add("batch_norm", [=](Inputs<T>& in) {
        const tt::Shape each{shape[1]};
        const std::vector leaves{in.normal(shape), in.normal(each), in.normal(each)};
        const std::vector running{in.constant(each), in.constant(each)};
        return tt::batch_norm(leaves[0], running[0], running[1], leaves[1], leaves[2],
                              {.training = training, .momentum = 0.3});
      });
    }
  }
  table.add("group_norm", [](Inputs<T>& in) {
    const std::vector leaves{in.normal({2, 6, 5, 7}), in.normal({6}), in.normal({6})};
    return tt::group_norm(leaves[0], 3, leaves[1], leaves[2], {.eps = 1e-3});
  });
  for (const tt::Shape& shape : {tt::Shape{2, 5, 7, 6}, {3, 9, 11, 57}}) {
    table.add("group_norm_channels_last", [=](Inputs<T>& in) {
      const std::vector leaves{in.normal(shape), in.normal({shape[3]}), in.normal({shape[3]})};
      const auto x = tt::permute(tt::contiguous(leaves[0] + 3), {0, 3, 1, 2});
      return tt::group_norm(x, 3, leaves[1], leaves[2]);
    });
  }
  using V = tt::Variable<T>;
  // clang-format off
  table.each("layer_norm_offset", {{5, 3, 40}}, [](const V& x) { return tt::layer_norm(x + 1000, {3, 40}); });
  table.each("batch_norm_offset", {{700, 3}}, [](const V& x) { return tt::batch_norm(x + 1000, {}, {}, {}, {}, {.training = true}); });
  table.each("group_norm_plain", {{3, 4, 9}}, [](const V& x) { return tt::group_norm(x, 2); });
  // clang-format on
}

template <class T>
void add_attention(Table<T>& table) {
  const auto operands = [](Inputs<T>& in) {
    return std::vector{in.normal({2, 4, 19, 8}), in.normal({2, 4, 21, 8}),
                       in.normal({2, 4, 21, 5})};
  };
  for (const tt::AttentionOptions& options :
       {tt::AttentionOptions{}, {.is_causal = true, .scale = 0.7}, {.dropout_p = 0.3}}) {
    table.add("attention", [=](Inputs<T>& in) {
      const auto x = operands(in);
      return tt::scaled_dot_product_attention(x[0], x[1], x[2], options);
    });
  }
  table.add("attention_split_heads", [](Inputs<T>& in) {
    const auto parts = tt::permute(in.normal({2, 34, 3, 2, 6}), {2, 0, 3, 1, 4});
    return tt::scaled_dot_product_attention(tt::select(parts, 0, 0), tt::select(parts, 0, 1),
                                            tt::select(parts, 0, 2), {.is_causal = true});
  });
  table.add("attention_bias", [=](Inputs<T>& in) {
    const auto x = operands(in);
    return tt::scaled_dot_product_attention(x[0], x[1], x[2], in.normal({4, 1, 21}));
  });
  table.add("attention_blind_rows", [=](Inputs<T>& in) {
    const auto x = operands(in);
    const auto sighted = in.mask({19, 1});
    return tt::scaled_dot_product_attention(x[0], x[1], x[2], sighted & in.mask({19, 21}));
  });
  table.add("attention_grouped", [=](Inputs<T>& in) {
    const auto query = in.normal({4, 3, 8});
    const auto key = in.normal({2, 5, 8});
    return tt::scaled_dot_product_attention(query, key, key, {.enable_gqa = true});
  });
  // Several blocks of keys, and one group of heads for all the threads.
  table.add("attention_long", [](Inputs<T>& in) {
    const std::vector x{in.normal({2, 110, 9}), in.normal({1, 110, 9}), in.normal({1, 110, 6})};
    return tt::scaled_dot_product_attention(x[0], x[1], x[2],
                                            {.is_causal = true, .enable_gqa = true});
  });
  table.add("attention_decoding", [](Inputs<T>& in) {
    const std::vector x{in.normal({6, 1, 16}), in.normal({2, 141, 16}), in.normal({2, 141, 5})};
    return tt::scaled_dot_product_attention(x[0], x[1], x[2], in.mask({6, 1, 141}),
                                            {.enable_gqa = true});
  });
}

template <class T>
void add_rearranging(Table<T>& table) {
  using V = tt::Variable<T>;
  constexpr auto tied = &Inputs<T>::tied;
  const std::vector<tt::Shape> images{{2, 19, 7, 6}, {3, 5, 5}};
  const std::vector<tt::Shape> any{{}, {37}, {3, 5, 7}};
  // clang-format off
  table.each("avg_pool2d", images, [](const V& x) { return tt::avg_pool2d(x, {.kernel_size = 2}); });
  table.each("avg_pool2d_padded", images, [](const V& x) { return tt::avg_pool2d(x, {.kernel_size = {3, 2}, .stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false}); });
  table.each("adaptive_avg_pool2d", images, [](const V& x) { return tt::adaptive_avg_pool2d(x, {3, 4}); });
  table.each("global_avg_pool2d", images, [](const V& x) { return tt::adaptive_avg_pool2d(x, 1); });
  table.each("avg_pool2d_input", images, [](const V& x) { return tt::grad(tt::sum(tt::sin(tt::avg_pool2d(x, {.kernel_size = 2}))), x, {.create_graph = true})[0]; });
  table.each("max_pool2d_indices", images, [](const V& x) { const auto [y, at] = tt::max_pool2d_with_indices(x, {.kernel_size = 3, .stride = 2, .padding = 1}); return y * tt::cast<T>(at); }, tied);
  table.each("pad", images, [](const V& x) { return tt::pad(x, {1, -2, 0, 3}, {.value = 0.1}); });
  table.each("pad_reflect", images, [](const V& x) { return tt::pad(x, {1, -2, 2, 3}, {.mode = "reflect"}); });
  table.each("pad_replicate", images, [](const V& x) { return tt::pad(x, {1, 6, 0, 3}, {.mode = "replicate"}); });
  table.each("pad_circular", images, [](const V& x) { return tt::pad(x, {1, 2, 4, 3}, {.mode = "circular"}); });
  table.each("cat", images, [](const V& x) { return tt::cat({x, x * 2, x}, -2); });
  table.each("stack", any, [](const V& x) { return tt::stack({x, -x}, -1); });
  table.each("split", images, [](const V& x) { return tt::split(x, 3, -1)[1]; });
  table.each("flip", any, [](const V& x) { return tt::flip(x, 0); });
  table.each("tril", images, [](const V& x) { return tt::tril(x, -1); });
  table.each("triu", images, [](const V& x) { return tt::triu(x, 2); });
  table.each("cumsum", any, [](const V& x) { return tt::cumsum(x, 0); });
  table.each("cumprod", any, [](const V& x) { return tt::cumprod(x, 0); });
  table.each("cumprod_short", {{1}, {3, 1}, {0, 3}, {3, 0}}, [](const V& x) { return tt::cumprod(x, -1); });
  table.each("cumprod_zeros", images, [](const V& x) { return tt::cumprod(x, 1); }, tied);
  table.each("cumprod_gradient", any, [](const V& x) { return tt::grad(tt::sum(tt::sin(tt::cumprod(x, -1))), x, {.create_graph = true})[0]; }, tied);
  table.each("topk", images, [](const V& x) { return tt::topk(x, 3).values; }, tied);
  table.each("topk_smallest", any, [](const V& x) { return tt::topk(x, 1, 0, false).values; }, tied);
  table.each("var", images, [](const V& x) { return tt::var(x, {0, -1}, {.correction = 0, .keepdim = true}); });
  table.each("std", images, [](const V& x) { return tt::std(x + 100); });
  table.each("logsumexp", any, [](const V& x) { return tt::logsumexp(x * 60, -1); });
  table.each("logsumexp_all", any, [](const V& x) { return tt::logsumexp(x, {}); });
  table.each("dropout", any, [](const V& x) { return tt::dropout(x, 0.3); });
  table.each("to", any, [](const V& x) { return tt::to(tt::to(x, tt::Device::cpu()) * 2, x.device()); });
  // clang-format on
  table.add("index_select", [](Inputs<T>& in) {
    const V x = in.normal({3, 5, 7});
    return tt::index_select(x, 1, in.indices(5, {9}));
  });
  for (const tt::EmbeddingOptions& options : {tt::EmbeddingOptions{}, {-2, true}}) {
    table.add("embedding", [=](Inputs<T>& in) {
      const V weight = in.normal({5, 19});
      return tt::embedding(in.indices(5, {3, 4}), weight, options);
    });
  }
}

template <class T>
void add_pairwise(Table<T>& table) {
  using V = tt::Variable<T>;
  const auto pair = [&](const char* name, const tt::Shape& first, const tt::Shape& second,
                        V (*op)(const V&, const V&), bool ties = false) {
    table.add(name, [=](Inputs<T>& in) {
      const V a = ties ? in.tied(first) : in.normal(first);
      return op(a, ties ? in.tied(second) : in.normal(second));
    });
  };
  // clang-format off
  pair("alpha", {3, 7}, {7}, [](const V& a, const V& b) { return tt::sub(tt::add(a, b, {.alpha = 2.5}), a, {.alpha = -3}); });
  pair("div_floor", {3, 7}, {7}, [](const V& a, const V& b) { return a + tt::div(a, b, {.rounding_mode = "floor"}); });
  pair("div_trunc", {3, 7}, {7}, [](const V& a, const V& b) { return b + tt::div(a, 0.3, {.rounding_mode = "trunc"}); });
  pair("masked_fill", {3, 7}, {7}, [](const V& a, const V& b) { return tt::masked_fill(a, ~(b > 0) | ((a > 0) & (b > 1)), -1e9); });
  pair("masked_fill_tensor", {3, 7}, {}, [](const V& a, const V& b) { return tt::masked_fill(a, a > 0, b); });
  pair("clamp_between", {5, 7}, {7}, [](const V& a, const V& b) { return tt::clamp(a, b, -b) + tt::clamp(a, {}, b); }, true);
  pair("prelu", {2, 3, 7}, {3}, [](const V& a, const V& b) { return tt::prelu(a, b); }, true);
  pair("conv1d", {2, 4, 11}, {6, 2, 3}, [](const V& a, const V& b) { return tt::conv1d(a, b, {.stride = 2, .padding = 1, .dilation = 2, .groups = 2}); });
  pair("conv1d_same", {4, 11}, {6, 4, 4}, [](const V& a, const V& b) { return tt::conv1d(a, b, tt::sum(b, {1, 2}), {.padding = "same"}); });
  pair("conv2d_same", {2, 3, 5, 6}, {4, 3, 2, 3}, [](const V& a, const V& b) { return tt::conv2d(a, b, {.padding = "same"}); });
  pair("conv_transpose2d", {2, 4, 5, 3}, {4, 3, 3, 2}, [](const V& a, const V& b) { return tt::conv_transpose2d(a, b, tt::sum(b, {0, 2, 3}), {.stride = 2, .padding = 1, .output_padding = 1}); });
  pair("conv_transpose2d_dilated", {4, 5, 3}, {4, 3, 3, 2}, [](const V& a, const V& b) { return tt::conv_transpose2d(a, b, {.stride = {2, 1}, .output_padding = 2, .groups = 2, .dilation = 3}); });
  pair("l1_loss", {3, 7}, {3, 7}, [](const V& a, const V& b) { return tt::l1_loss(a, b); }, true);
  pair("huber_loss", {3, 7}, {3, 7}, [](const V& a, const V& b) { return tt::huber_loss(a, b, {"none", 0.7}); });
  pair("binary_cross_entropy", {3, 7}, {3, 7}, [](const V& a, const V& b) { return tt::binary_cross_entropy_with_logits(a * 30, tt::sigmoid(b)); });
  pair("binary_cross_entropy_weighted", {3, 7}, {3, 7}, [](const V& a, const V& b) { const auto w = tt::exp(tt::select(b.value(), 0, 0)); return tt::binary_cross_entropy_with_logits(a, tt::sigmoid(b), {w, "none", w}); });
  pair("cross_entropy_soft", {3, 7, 2}, {3, 7, 2}, [](const V& a, const V& b) { return tt::cross_entropy(a, tt::softmax(b, 1), {.weight = tt::exp(tt::sum(b.value(), {0, 2})), .label_smoothing = 0.1}); });
  // clang-format on
}

template <class T>
void add_layers(Table<T>& table) {
  add_norms(table);
  add_attention(table);
  add_rearranging(table);
  add_pairwise(table);
}

}  // namespace op_cases
