// The operators for products, normalisation and softmax.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "tinytensor/onnx/indexing.hpp"
#include "tinytensor/onnx/shapes.hpp"
#include "tinytensor/ops/support/window.hpp"

namespace tinytensor::detail::onnx {

template <class T>
AnyVariable general_product(Call<T>& call) {
  check(call.shape(0).rank() > 0 && call.shape(1).rank() == 2, "inputs ", call.shape(0), " and ",
        call.shape(1), " must be rows and a matrix");
  const bool turned = call.flag("transA") && call.shape(0).rank() > 1;
  const Variable<T> a = turned ? transpose(call.real(0), -2, -1) : call.real(0);
  const Variable<T> b = call.real(1);
  const double alpha = call.number("alpha", 1);
  const double beta = call.number("beta", 1);
  const Variable<T> c = beta == 0 ? Variable<T>() : call.optional_real(2);
  const bool is_bias = c.defined() && alpha == 1 && beta == 1 && c.shape() == Shape{b.size(0)};
  if (call.flag("transB") && is_bias) return linear(a, b, c);
  Variable<T> result = call.flag("transB") ? linear(a, b) : matmul(a, b);
  if (alpha != 1) result = result * alpha;
  if (!c.defined()) return result;
  return result + expand(beta == 1 ? c : c * beta, result.shape());
}

template <class T>
AnyVariable einstein_sum(Call<T>& call) {
  std::vector<Variable<T>> operands;
  operands.reserve(call.count());
  for (std::size_t i = 0; i < call.count(); ++i) operands.push_back(call.real(i));
  return einsum(call.template attribute<std::string>("equation"), operands);
}

template <class T, bool Logarithm>
AnyVariable normalized_exponential(Call<T>& call) {
  const auto along = [](const Variable<T>& x, int d) {
    return Logarithm ? log_softmax(x, d) : softmax(x, d);
  };
  const Variable<T> x = call.real(0);
  const int d = call.axis(call.opset < 13 ? 1 : -1);
  if (call.opset >= 13 || d == x.dim() - 1) return along(x, d);
  // Earlier opsets take all the dimensions from the axis on as one.
  return reshape(along(reshape(x, as_matrix(x.shape(), d)), 1), x.shape());
}

template <class T>
double epsilon(const Call<T>& call) {
  return call.number("epsilon", 1e-5F);
}

template <class T>
AnyVariable batch_normalization(Call<T>& call) {
  const Variable<T> x = call.real(0);
  const Tensor<T> running_mean = call.real(3).value();
  const Tensor<T> running_variance = call.real(4).value();
  if (!call.flag("training_mode")) {
    check(!call.wants(1) && !call.wants(2), "it gives statistics only with training_mode");
    return batch_norm(x, running_mean, running_variance, call.real(1), call.real(2),
                      {.eps = epsilon(call)});
  }
  const Variable<T> out = batch_norm(x, Tensor<T>(), Tensor<T>(), call.real(1), call.real(2),
                                     {.training = true, .eps = epsilon(call)});
  // Unlike PyTorch, ONNX averages the biased variance, and leaves its inputs as they are.
  const Dims others = erased(dimensions({}, x.dim(), x.dim()), 1);
  const Tensor<T> centred = x.value() - mean(x.value(), others, true);
  const double kept = call.number("momentum", 0.9);
  const auto update = [&](std::size_t output, const Tensor<T>& old, const Tensor<T>& samples) {
    if (call.wants(output)) call.outputs[output] = old * kept + mean(samples, others) * (1 - kept);
  };
  update(1, running_mean, x.value());
  update(2, running_variance, centred * centred);
  return out;
}

template <class T>
AnyVariable layer_normalization(Call<T>& call) {
  const Variable<T> x = call.real(0);
  const int first = call.axis(-1);
  const Shape shape = part(x.shape(), first, x.dim());
  if (call.wants(1) || call.wants(2)) {
    const Dims dims = part(dimensions({}, x.dim(), x.dim()), first, x.dim());
    const Variable<T> centre = mean(x, dims, true);
    const Variable<T> centred = x - centre;
    call.outputs[1] = centre;
    if (call.wants(2))
      call.outputs[2] = 1 / sqrt(mean(centred * centred, dims, true) + epsilon(call));
  }
  if (call.shape(1) == shape && (!call.has(2) || call.shape(2) == shape)) {
    return layer_norm(x, shape, call.real(1), call.optional_real(2), {epsilon(call)});
  }
  const Variable<T> none;
  const Variable<T> scaled = layer_norm(x, shape, none, none, {epsilon(call)}) * call.real(1);
  return call.has(2) ? scaled + call.real(2) : scaled;
}

template <class T>
AnyVariable rms_normalization(Call<T>& call) {
  const Variable<T> x = call.real(0);
  const Shape shape = part(x.shape(), call.axis(-1), x.dim());
  const bool fits = call.shape(1) == shape;
  const Variable<T> out = rms_norm(x, shape, fits ? call.real(1) : Variable<T>(), {epsilon(call)});
  return fits ? out : out * call.real(1);
}

template <class T>
AnyVariable group_normalization(Call<T>& call) {
  const Index channels = call.shape(0)[1];
  const Index groups = call.integer("num_groups", channels);
  // Before opset 21 a whole group shares its scale and bias.
  const auto per_channel = [&](const Variable<T>& given) {
    if (given.numel() == channels || given.numel() != groups || groups == 0) return given;
    return reshape(expand(reshape(given, {groups, 1}), {groups, channels / groups}), {channels});
  };
  return group_norm(call.real(0), groups, per_channel(call.real(1)), per_channel(call.real(2)),
                    {epsilon(call)});
}

template <class T>
AnyVariable local_response_normalization(Call<T>& call) {
  const Variable<T> x = call.real(0);
  const Index channels = x.size(1);
  const Index size = call.integer("size", 0);
  check_range("the attribute", "size", size, 1);
  const Index before = std::min((size - 1) / 2, channels);
  const Index after = std::min(size / 2, channels);
  const Shape nothing = filled(x.dim(), 0);
  const Variable<T> squares =
      padded_with(x * x, replaced(nothing, 1, before), replaced(nothing, 1, after));
  Variable<T> total = slice(squares, 1, 0, channels);
  for (Index i = 1; i <= before + after; ++i) total = total + slice(squares, 1, i, i + channels);
  const double weight = call.number("alpha", 1e-4) / static_cast<double>(size);
  return x / pow(total * weight + call.number("bias", 1), call.number("beta", 0.75));
}

template <class T>
Operators<T> layers() {
  return {
      {"MatMul", 2, 2, "", [](Call<T>& c) -> AnyVariable { return matmul(c.real(0), c.real(1)); }},
      {"Gemm", 2, 3, "alpha beta transA transB broadcast", general_product<T>},
      {"Einsum", 1, any_number, "equation", einstein_sum<T>},
      {"Softmax", 1, 1, "axis", normalized_exponential<T, false>},
      {"LogSoftmax", 1, 1, "axis", normalized_exponential<T, true>},
      {"BatchNormalization", 5, 5, "epsilon momentum training_mode is_test spatial",
       batch_normalization<T>, 3, 3},
      {"LayerNormalization", 2, 3, "axis epsilon stash_type", layer_normalization<T>, 3},
      {"RMSNormalization", 2, 2, "axis epsilon stash_type", rms_normalization<T>},
      {"GroupNormalization", 3, 3, "num_groups epsilon stash_type", group_normalization<T>},
      {"InstanceNormalization", 3, 3, "epsilon", group_normalization<T>},
      {"LRN", 1, 1, "alpha beta bias size", local_response_normalization<T>},
  };
}

}  // namespace tinytensor::detail::onnx
