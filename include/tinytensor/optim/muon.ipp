// Defines what muon.hpp declares.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinytensor/ops/ops.hpp"
#include "tinytensor/optim/muon.hpp"

namespace tinytensor {
namespace detail {

template <class T>
const std::vector<Variable<T>>& only_matrices(const std::vector<Variable<T>>& parameters) {
  for (const Variable<T>& parameter : parameters) {
    if (!parameter.defined() || parameter.dim() == 2) continue;
    fail("Muon: ", node_of(parameter)->label(), " is no matrix; give it to another optimizer, ",
         "such as AdamW");
  }
  return parameters;
}

/// Keeps the singular vectors of `x`, and moves its singular values towards 1.
template <class T>
Tensor<T> nearly_orthogonal(Tensor<T> x, const optim::MuonOptions& options) {
  // A wide matrix has the smaller Gram matrix.
  if (x.size(0) > x.size(1)) return transpose(nearly_orthogonal(transpose(x, 0, 1), options), 0, 1);
  x = x / maximum(sqrt(sum(x * x)), full<T>({}, options.eps, x.device()));
  const auto [a, b, c] = options.ns_coefficients;
  for (Index i = 0; i < options.ns_steps; ++i) {
    const Tensor<T> gram = matmul(x, transpose(x, 0, 1));
    x = a * x + matmul(b * gram + c * matmul(gram, gram), x);
  }
  return x;
}

}  // namespace detail

namespace optim {

// torch.optim.Muon would round to bfloat16, so the script has the same step written out.
#define TINYTENSOR_MUON_STEP(scale)                                                   \
  "\nmomentum_buffer = momentum_buffer + (1 - momentum) * (grad - momentum_buffer)\n" \
  "x = grad + momentum * (momentum_buffer - grad) if nesterov else momentum_buffer\n" \
  "rows, columns = param.shape\n"                                                     \
  "x = x.T if rows > columns else x\n"                                                \
  "x = x / (x * x).sum().sqrt().clamp(min=eps)\n"                                     \
  "for _ in range(ns_steps):\n"                                                       \
  "    gram = x @ x.T\n"                                                              \
  "    x = ns_a * x + (ns_b * gram + ns_c * (gram @ gram)) @ x\n"                     \
  "x = x.T if rows > columns else x\n"                                                \
  "param = param * (1 - lr * weight_decay) - lr * " scale " * x\n"

TINYTENSOR_DEFINE void MuonOptions::describe(Description& description) {
  description.name = "Muon";
  description.option("weight_decay", weight_decay);
  description.option("momentum", momentum);
  description.option("nesterov", nesterov);
  description.option("ns_a", ns_coefficients[0]);
  description.option("ns_b", ns_coefficients[1]);
  description.option("ns_c", ns_coefficients[2]);
  description.option("eps", eps);
  description.option("ns_steps", ns_steps);
  description.state("momentum_buffer");
  description.torch_step = adjust_lr_fn == "original"
                               ? TINYTENSOR_MUON_STEP("math.sqrt(max(1, rows / columns))")
                               : TINYTENSOR_MUON_STEP("0.2 * math.sqrt(max(rows, columns))");
}

#undef TINYTENSOR_MUON_STEP

TINYTENSOR_DEFINE void MuonOptions::check() const {
  detail::check_not_negative("Muon", "weight_decay", weight_decay);
  detail::check_not_negative("Muon", "momentum", momentum);
  detail::check_not_negative("Muon", "eps", eps);
  detail::check(ns_steps >= 0 && ns_steps < 100, "Muon: ns_steps must be from 0 to 99, but is ",
                ns_steps);
  detail::check(adjust_lr_fn == "original" || adjust_lr_fn == "match_rms_adamw",
                "Muon: adjust_lr_fn is \"", adjust_lr_fn,
                R"(", not "original" or "match_rms_adamw")");
}

template <Floating T>
Muon<T>::Muon(const std::vector<Variable<T>>& parameters, const MuonOptions& options)
    : OptimizerWith<T, MuonOptions>(detail::only_matrices(parameters), options) {}

template <Floating T>
void Muon<T>::add_param_group(const std::vector<Variable<T>>& parameters,
                              const MuonOptions& options) {
  OptimizerWith<T, MuonOptions>::add_param_group(detail::only_matrices(parameters), options);
}

template <Floating T>
void Muon<T>::update(const Update<T>& one, const MuonOptions& options) const {
  detail::check(one.value.dim() == 2, "Muon: a parameter of shape ", one.value.shape(),
                " is no matrix");
  if (one.value.numel() == 0) return;
  const detail::AutocastModeGuard no_autocast(false);
  const Tensor<T>& average = one.state[0];
  lerp_(average, one.grad, 1 - options.momentum);
  const Tensor<T> direction = detail::nearly_orthogonal(
      options.nesterov ? one.grad + options.momentum * (average - one.grad) : average, options);
  const auto rows = static_cast<double>(one.value.size(0));
  const auto columns = static_cast<double>(one.value.size(1));
  const double scale = options.adjust_lr_fn == "original"
                           ? std::sqrt(std::max(1.0, rows / columns))
                           : 0.2 * std::sqrt(std::max(rows, columns));
  copy_(one.value,
        one.value * (1 - options.lr * options.weight_decay) - options.lr * scale * direction);
}

}  // namespace optim
}  // namespace tinytensor
