// Bilinear: a layer that is linear in each of two inputs.
#pragma once

#include <cstdint>

#include "tinytensor/nn/init.hpp"
#include "tinytensor/nn/linear.hpp"

namespace tinytensor::nn {

/// `x1^T weight[k] x2 + bias[k]` for each output feature `k`, over the last dimensions.
template <Floating T = float>
class Bilinear : public Module<T> {
 public:
  /// The weight is [out_features, in1_features, in2_features]. It and the bias start uniform within
  /// `1 / sqrt(in1_features)`.
  Bilinear(std::int64_t in1_features, std::int64_t in2_features, std::int64_t out_features,
           LinearOptions options = {}) {
    const Shape shape{out_features, in1_features, in2_features};
    detail::check_shape("Bilinear", shape);
    weight = this->register_parameter("weight", detail::default_weights<T>(shape, in1_features));
    bias = this->register_parameter(
        "bias",
        options.bias ? detail::default_weights<T>({out_features}, in1_features) : Tensor<T>());
    this->set_description(
        detail::text(in1_features, ", ", in2_features, ", ", out_features, detail::no_bias(bias)));
  }

  /// From [..., in1_features] and [..., in2_features] to [..., out_features].
  Variable<T> operator()(const Variable<T>& x1, const Variable<T>& x2) const {
    return this->with_hooks(
        x1, x2, [this](const auto&... inputs) { return bilinear(inputs..., weight, bias); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// `bias` is undefined if the layer has none.
  Variable<T> weight, bias;
};

}  // namespace tinytensor::nn
