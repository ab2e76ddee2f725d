// One row for each op: its name in PyTorch's op_db, its signature there, and the call here.
#pragma once

#include <vector>

#include "arguments.hpp"

namespace oracle {

template <class T>
struct Row {
  const char* name;
  const char* signature;
  Results (*run)(const Call<T>&);
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROW(name, signature, ...)                                              \
  Row<T> {                                                                     \
#name, signature, [](const Call <T>& a) -> Results { return __VA_ARGS__; } \
  }
#define UNARY(name) ROW(name, "input", tt::name(a[0]))
#define BINARY(name) ROW(name, "input other", tt::name(a[0], a[1]))
#define WITH_NUMBERS(name) \
  ROW(name, "input other", on_either(a, [](auto x, auto y) { return tt::name(x, y); }))
#define REDUCTION(name) ROW(name, "input dim keepdim", tt::name(a[0], a.dims(1), a.flag(2)))
#define EXTREME(name, pairwise)                                       \
  ROW(name, "input dim keepdim",                                      \
      a.is_tensor(1) ? Results(tt::pairwise(a[0], a[1]))              \
      : a.has(1)     ? Results(tt::name(a[0], a.whole(1), a.flag(2))) \
                     : Results(tt::name(a[0])))
// NOLINTEND(bugprone-macro-parentheses)

/// PyTorch's var takes `unbiased` too, and a lone bool in the place of `dim` is that.
inline bool starts_with_unbiased(const Arguments& a) {
  return py::isinstance<py::bool_>(a.object(1));
}

inline tt::Dims variance_dims(const Arguments& a) {
  return starts_with_unbiased(a) ? tt::Dims() : a.dims(1);
}

inline tt::VarOptions variance_options(const Arguments& a) {
  auto options = a.options(3, &tt::VarOptions::keepdim, &tt::VarOptions::correction);
  if (!a.flag(starts_with_unbiased(a) ? 1 : 2, true)) options.correction = 0;
  return options;
}

/// Calls `op` on the first argument and another, either of which may be a number.
template <class T, class Op>
Results on_either(const Call<T>& a, Op op, std::size_t other = 1) {
  if (!a.is_tensor(0)) return op(a.get(0, 0.0), a[other]);
  return a.is_tensor(other) ? op(a[0], a[other]) : op(a[0], a.get(other, 0.0));
}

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
std::vector<Row<T>> elementwise_rows() {
  return {
      UNARY(neg), UNARY(exp), UNARY(log), UNARY(log1p), UNARY(sqrt), UNARY(rsqrt), UNARY(abs),
      UNARY(sin), UNARY(cos), UNARY(erf), UNARY(tanh), UNARY(sigmoid), UNARY(relu), UNARY(silu),
      WITH_NUMBERS(mul), WITH_NUMBERS(pow), BINARY(maximum), BINARY(minimum),
      WITH_NUMBERS(eq), WITH_NUMBERS(ne), WITH_NUMBERS(lt), WITH_NUMBERS(le), WITH_NUMBERS(gt), WITH_NUMBERS(ge),
      ROW(add, "input other alpha", on_either(a, [&](auto x, auto y) {
            return a.has(2) ? tt::add(x, y, a.options(2, &tt::AddOptions::alpha)) : x + y; })),
      ROW(sub, "input other alpha", on_either(a, [&](auto x, auto y) {
            return a.has(2) ? tt::sub(x, y, a.options(2, &tt::AddOptions::alpha)) : x - y; })),
      ROW(div, "input other rounding_mode", on_either(a, [&](auto x, auto y) {
            return a.has(2) ? tt::div(x, y, a.options(2, &tt::DivOptions::rounding_mode)) : x / y; })),
      ROW(logical_and, "input other", tt::cast<bool>(a[0]) & tt::cast<bool>(a[1])),
      ROW(logical_or, "input other", tt::cast<bool>(a[0]) | tt::cast<bool>(a[1])),
      ROW(logical_not, "input", ~tt::cast<bool>(a[0])),
      ROW(clamp, "input min max",
          a.is_tensor(1) || a.is_tensor(2) ? tt::clamp(a[0], a[1], a[2])
              : tt::clamp(a[0], a.get(1, std::optional<double>()), a.get(2, std::optional<double>()))),
      ROW(where, "input condition other",
          on_either(a, [&](auto x, auto y) { return tt::where(a.mask(1), x, y); }, 2)),
      ROW(masked_fill, "input mask value",
          a.is_tensor(2) ? tt::masked_fill(a[0], a.mask(1), a[2])
                         : tt::masked_fill(a[0], a.mask(1), a.get(2, 0.0))),
      ROW(leaky_relu, "input negative_slope",
          tt::leaky_relu(a[0], a.options(1, &tt::LeakyReluOptions::negative_slope))),
      ROW(prelu, "input weight", tt::prelu(a[0], a[1])),
      ROW(gelu, "input approximate", tt::gelu(a[0], a.options(1, &tt::GeluOptions::approximate))),
      ROW(softplus, "input beta threshold",
          tt::softplus(a[0], a.options(1, &tt::SoftplusOptions::beta, &tt::SoftplusOptions::threshold))),
      ROW(dropout, "input p training",
          tt::dropout(a[0], a.options(1, &tt::DropoutOptions::p, &tt::DropoutOptions::training))),
  };
}

template <class T>
std::vector<Row<T>> reduction_rows() {
  using Maybe = std::optional<Index>;
  return {
      REDUCTION(sum), REDUCTION(mean), REDUCTION(amax), REDUCTION(amin), REDUCTION(logsumexp),
      EXTREME(max, maximum), EXTREME(min, minimum),
      ROW(argmax, "input dim keepdim", tt::argmax(a[0], a.get(1, Maybe()), a.flag(2))),
      ROW(argmin, "input dim keepdim", tt::argmin(a[0], a.get(1, Maybe()), a.flag(2))),
      ROW(var, "input dim unbiased keepdim correction",
          tt::var(a[0], variance_dims(a), variance_options(a))),
      ROW(std, "input dim unbiased keepdim correction",
          tt::std(a[0], variance_dims(a), variance_options(a))),
      ROW(cumsum, "input dim", tt::cumsum(a[0], a.whole(1))),
      ROW(cumprod, "input dim", tt::cumprod(a[0], a.whole(1))),
      ROW(topk, "input k dim largest sorted", tt::topk(a[0], a.whole(1), a.whole(2, -1), a.flag(3, true))),
      ROW(softmax, "input dim", tt::softmax(a[0], a.whole(1))),
      ROW(log_softmax, "input dim", tt::log_softmax(a[0], a.whole(1))),
  };
}

template <class T>
std::vector<Row<T>> shape_rows() {
  using Maybe = std::optional<Index>;
  using Sizes = std::vector<Index>;
  using Several = std::vector<tt::Variable<T>>;
  return {
      ROW(reshape, "input shape", tt::reshape(a[0], a.dims(1))),
      ROW(flatten, "input start_dim end_dim", tt::flatten(a[0], a.whole(1), a.whole(2, -1))),
      ROW(transpose, "input dim0 dim1", tt::transpose(a[0], a.whole(1), a.whole(2))),
      ROW(permute, "input dims", tt::permute(a[0], a.dims(1))),
      ROW(squeeze, "input dim", a.has(1) ? tt::squeeze(a[0], a.dims(1)) : tt::squeeze(a[0])),
      ROW(unsqueeze, "input dim", tt::unsqueeze(a[0], a.whole(1))),
      ROW(expand, "input size", tt::expand(a[0], a.dims(1))),
      ROW(repeat, "input repeats", tt::repeat(a[0], a.dims(1))),
      ROW(narrow, "input dim start length", tt::narrow(a[0], a.whole(1), a.whole(2), a.whole(3))),
      ROW(select, "input dim index", tt::select(a[0], a.whole(1), a.whole(2))),
      ROW(slice, "input dim start end step",
          tt::slice(a[0], a.whole(1), a.get(2, Maybe()), a.get(3, Maybe()), a.whole(4, 1))),
      ROW(slice_scatter, "input src dim start end step",
          tt::slice_scatter(a[0], a[1], a.whole(2), a.get(3, Maybe()), a.get(4, Maybe()), a.whole(5, 1))),
      ROW(cat, "tensors dim", tt::cat(a.get(0, Several()), a.whole(1))),
      ROW(stack, "tensors dim", tt::stack(a.get(0, Several()), a.whole(1))),
      ROW(split, "input size dim",
          is_list(a.object(1)) ? tt::split(a[0], a.get(1, Sizes()), a.whole(2))
                               : tt::split(a[0], a.whole(1), a.whole(2))),
      ROW(chunk, "input chunks dim", tt::chunk(a[0], a.whole(1), a.whole(2))),
      ROW(flip, "input dims", tt::flip(a[0], a.dims(1))),
      ROW(tril, "input diagonal", tt::tril(a[0], a.whole(1))),
      ROW(triu, "input diagonal", tt::triu(a[0], a.whole(1))),
      ROW(pad, "input pad mode value",
          tt::pad(a[0], a.get(1, Sizes()), a.options(2, &tt::PadOptions::mode, &tt::PadOptions::value))),
      ROW(gather, "input dim index", tt::gather(a[0], a.whole(1), a.indices(2))),
      ROW(index_select, "input dim index", tt::index_select(a[0], a.whole(1), a.indices(2))),
      ROW(scatter_add, "input dim index src", tt::scatter_add(a[0], a.whole(1), a.indices(2), a[3])),
      ROW(embedding, "weight input padding_idx scale_grad_by_freq",
          tt::embedding(a.indices(1), a[0], a.options(2, &tt::EmbeddingOptions::padding_idx,
                                                      &tt::EmbeddingOptions::scale_grad_by_freq))),
  };
}

template <class T>
std::vector<Row<T>> layer_rows() {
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

template <class T>
std::vector<Row<T>> loss_rows() {
  using Nll = tt::NllLossOptions<T>;
  using Cross = tt::CrossEntropyOptions<T>;
  using Binary = tt::BinaryCrossEntropyOptions<T>;
  using Huber = tt::HuberLossOptions;
  return {
      ROW(nll_loss, "input target weight ignore_index reduction",
          tt::nll_loss(a[0], a.indices(1), a.options(2, &Nll::weight, &Nll::ignore_index, &Nll::reduction))),
      ROW(cross_entropy, "input target weight ignore_index reduction label_smoothing", [&] {
            const auto options =
                a.options(2, &Cross::weight, &Cross::ignore_index, &Cross::reduction, &Cross::label_smoothing);
            return a.template holds<T>(1) ? tt::cross_entropy(a[0], a[1], options)
                                          : tt::cross_entropy(a[0], a.indices(1), options);
          }()),
      ROW(mse_loss, "input target reduction", tt::mse_loss(a[0], a[1], a.options(2, &tt::LossOptions::reduction))),
      ROW(l1_loss, "input target reduction", tt::l1_loss(a[0], a[1], a.options(2, &tt::LossOptions::reduction))),
      ROW(huber_loss, "input target reduction delta",
          tt::huber_loss(a[0], a[1], a.options(2, &Huber::reduction, &Huber::delta))),
      ROW(binary_cross_entropy_with_logits, "input target weight reduction pos_weight",
          tt::binary_cross_entropy_with_logits(a[0], a[1], a.options(2, &Binary::weight, &Binary::reduction,
                                                                     &Binary::pos_weight))),
  };
}
// clang-format on

#undef ROW
#undef UNARY
#undef BINARY
#undef WITH_NUMBERS
#undef REDUCTION
#undef EXTREME

template <class T>
std::vector<Row<T>> all_rows() {
  std::vector<Row<T>> rows;
  for (const auto& family : {elementwise_rows<T>(), reduction_rows<T>(), shape_rows<T>(),
                             layer_rows<T>(), loss_rows<T>()}) {
    rows.insert(rows.end(), family.begin(), family.end());
  }
  return rows;
}

}  // namespace oracle
