// Defines what fft.hpp declares.
#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/fft.hpp"
#include "tinytensor/ops/support/dimensions.hpp"
#include "tinytensor/ops/support/layout.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string FourierTransform::torch() const {
  const std::string_view norm = power == 0.5              ? "ortho"
                                : (power == 1) == inverse ? "backward"
                                                          : "forward";
  return text("torch.view_as_real(torch.fft.", inverse ? "ifft" : "fft",
              "(torch.view_as_complex({0}.clone(memory_format=torch.contiguous_format)), dim=", dim,
              keyword<std::string_view>("norm", norm, "backward"), "))");
}

template <Floating T>
Tensor<T> FourierTransform::forward(const Tensor<T>& x) const {
  const Tensor<T> lines = row_major(transpose(x, dim, -2));
  const Tensor<T> out = empty<T>(lines.shape());
  const Index length = x.size(dim);
  launch(Device::cpu(),
         kernel::Fourier<T>{out.mutable_data(), lines.data(), x.numel() / (2 * length), length,
                            inverse, std::pow(static_cast<double>(length), -power)});
  return transpose(out, dim, -2);
}

template <Floating T>
void FourierTransform::backward(Backward<T>& op) const {
  op.give(0, apply(FourierTransform{dim, !inverse, power}, op.grad));
}

TINYTENSOR_DEFINE FourierCall FourierCall::of(std::string_view op, Shape shape,
                                              const fft::FftnOptions& options, bool inverse,
                                              RealSide real) {
  if (real != RealSide::input) {
    check(!shape.empty() && shape[-1] == 2, op, ": input ", shape,
          " must be complex, with a last dimension of 2; for a real one use fft::as_complex",
          inverse ? "" : ", or rfft");
    shape = erased(shape, shape.rank() - 1);
  }
  check(!shape.empty(), op, ": the signal has no dimensions");
  const std::string& norm = options.norm;
  check(norm == "backward" || norm == "forward" || norm == "ortho", op, ": norm is \"", norm,
        R"(", but must be "backward", "forward" or "ortho")");
  const double divided = (norm == "backward") == inverse ? 1 : 0;
  FourierCall call{options.dim, {}, inverse, norm == "ortho" ? 0.5 : divided};
  const Shape& sizes = options.s;
  for (int d = sizes.empty() ? -shape.rank() : -sizes.rank(); d < 0 && options.dim.empty(); ++d) {
    call.dims.push_back(d);
  }
  check(sizes.empty() || sizes.rank() == call.dims.rank(), op, ": s ", sizes, " and dim ",
        call.dims, " must be equally long");
  dimension_bits(op, call.dims, shape);
  for (int i = 0; i < call.dims.rank(); ++i) {
    call.dims[i] = wrap_dim(op, call.dims[i], shape);
    const Index size = shape[call.dims[i]];
    const bool halved = real == RealSide::output && i + 1 == call.dims.rank();
    const bool given = !sizes.empty() && sizes[i] != -1;
    call.lengths.push_back(given ? sizes[i] : halved ? 2 * (size - 1) : size);
    check(call.lengths[i] > 0, op, ": the signal's length along dimension ", call.dims[i], " is ",
          call.lengths[i], ", but must be positive");
  }
  return call;
}

TINYTENSOR_DEFINE fft::FftnOptions along_one(const fft::FftOptions& options) {
  return {.s = {options.n.value_or(-1)}, .dim = options.dim, .norm = options.norm};
}

TINYTENSOR_DEFINE fft::FftnOptions along_two(fft::FftnOptions options) {
  if (options.dim.empty()) options.dim = {-2, -1};
  return options;
}

TINYTENSOR_DEFINE Shape dims_to_shift(std::string_view op, const Shape& shape, const Shape& dims) {
  Shape all;
  for (int d = -shape.rank(); d < 0; ++d) all.push_back(d);
  const Shape& chosen = dims.empty() ? all : dims;
  for (const Index dim : chosen) {
    wrap_dim(op, dim, shape);
    check(dim != -1 || shape.rank() < 2 || shape[-1] != 2, op, ": if ", shape,
          " is complex, this would swap its real and imaginary parts; count the dimensions to roll",
          " from the front");
  }
  return shape.empty() ? shape : chosen;
}

TINYTENSOR_COMPILE_OP(FourierTransform);

}  // namespace tinytensor::detail
