// Defines what channel_norms.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/ops/channel_norms.hpp"
#include "tinytensor/ops/support/norm.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_instance_norm(const Shape& input, const AnyOperand& mean,
                                           const AnyOperand& variance, const AnyOperand& weight,
                                           const AnyOperand& bias, bool use_input_stats) {
  check(input.rank() >= 3 && input[1] > 0, "instance_norm: input ", input,
        " must be [batch, channels, ...], with some channels and 3 dimensions or more");
  check(mean.defined() == variance.defined() && (mean.defined() || use_input_stats),
        "instance_norm: it needs running_mean and running_var, or with use_input_stats neither");
  check(!use_input_stats || part(input, 2, input.rank()).numel() != 1, "instance_norm: input ",
        input, " has one value in each channel of a sample, and its statistics need more");
  const auto check_channels = [&](std::string_view role, const AnyOperand& operand) {
    if (operand.defined())
      check_optional("instance_norm", role, operand.value(), {input[1]}, input);
  };
  check_channels("running_mean", mean);
  check_channels("running_var", variance);
  check_channels("weight", weight);
  check_channels("bias", bias);
}

}  // namespace tinytensor::detail
