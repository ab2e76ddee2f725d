// The less common activations as modules: smooth, hard, shrinking and gated.
#pragma once

#include <cstdint>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// Applies `elu`.
template <Floating T = float>
class ELU : public Module<T> {
 public:
  /// `alpha` is 1 unless given.
  explicit ELU(EluOptions options = {}) : options_(options) {}
  /// The same, with `alpha` as a number.
  explicit ELU(Scalar auto alpha) : options_{static_cast<double>(alpha)} {}
  /// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return elu(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  EluOptions options_;
};

/// Applies `celu`.
template <Floating T = float>
class CELU : public Module<T> {
 public:
  /// `alpha` is 1 unless given.
  explicit CELU(EluOptions options = {}) : options_(options) {}
  /// The same, with `alpha` as a number.
  explicit CELU(Scalar auto alpha) : options_{static_cast<double>(alpha)} {}
  /// `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return celu(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  EluOptions options_;
};

/// Applies `selu`.
template <Floating T = float>
struct SELU : Module<T> {
  /// An ELU that is scaled to keep a mean of 0 and a variance of 1.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return selu(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `mish`.
template <Floating T = float>
struct Mish : Module<T> {
  /// `x * tanh(softplus(x))` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return mish(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `softsign`.
template <Floating T = float>
struct Softsign : Module<T> {
  /// `x / (1 + abs(x))` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return softsign(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `logsigmoid`.
template <Floating T = float>
struct LogSigmoid : Module<T> {
  /// `log(sigmoid(x))` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return logsigmoid(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `hardtanh`.
template <Floating T = float>
class Hardtanh : public Module<T> {
 public:
  /// The bounds are -1 and 1 unless given.
  explicit Hardtanh(HardtanhOptions options = {}) : options_(options) {}
  /// The same, with the bounds as numbers.
  Hardtanh(Scalar auto min_val, Scalar auto max_val)
      : options_{static_cast<double>(min_val), static_cast<double>(max_val)} {}
  /// Holds each element between the bounds.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return hardtanh(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  HardtanhOptions options_;
};

/// Applies `relu6`.
template <Floating T = float>
struct ReLU6 : Module<T> {
  /// Holds each element between 0 and 6.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return relu6(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `hardsigmoid`.
template <Floating T = float>
struct Hardsigmoid : Module<T> {
  /// `relu6(x + 3) / 6` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return hardsigmoid(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `hardswish`.
template <Floating T = float>
struct Hardswish : Module<T> {
  /// `x * hardsigmoid(x)` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return hardswish(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `threshold`.
template <Floating T = float>
class Threshold : public Module<T> {
 public:
  /// Elements of at most `limit` become `value`.
  Threshold(double limit, double value) : limit_(limit), value_(value) {}
  /// `x` where it is above the limit, and the value elsewhere.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(
        x, [this](const Variable<T>& in) { return threshold(in, limit_, value_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  double limit_;
  double value_;
};

/// Applies `hardshrink`.
template <Floating T = float>
class Hardshrink : public Module<T> {
 public:
  /// `lambd` is 0.5 unless given.
  explicit Hardshrink(ShrinkOptions options = {}) : options_(options) {}
  /// The same, with `lambd` as a number.
  explicit Hardshrink(Scalar auto lambd) : options_{static_cast<double>(lambd)} {}
  /// Zero where `abs(x)` is at most `lambd`, and `x` elsewhere.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return hardshrink(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  ShrinkOptions options_;
};

/// Applies `softshrink`.
template <Floating T = float>
class Softshrink : public Module<T> {
 public:
  /// `lambd` is 0.5 unless given.
  explicit Softshrink(ShrinkOptions options = {}) : options_(options) {}
  /// The same, with `lambd` as a number.
  explicit Softshrink(Scalar auto lambd) : options_{static_cast<double>(lambd)} {}
  /// Moves each element `lambd` towards zero, and no further than zero.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return softshrink(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  ShrinkOptions options_;
};

/// Leaves what `tanh` takes away.
template <Floating T = float>
struct Tanhshrink : Module<T> {
  /// `x - tanh(x)` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return in - tanh(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `glu`.
template <Floating T = float>
class GLU : public Module<T> {
 public:
  /// A negative `dim` counts from the end.
  explicit GLU(Integer dim = -1) : dim_(dim) {}
  /// The first half along `dim`, times the `sigmoid` of the second half.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return glu(in, dim_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  std::int64_t dim_;
};

/// Applies `softmin`.
template <Floating T = float>
class Softmin : public Module<T> {
 public:
  /// A negative `dim` counts from the end.
  explicit Softmin(Integer dim) : dim_(dim) {}
  /// `softmax(-x, dim)`.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return softmin(in, dim_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  std::int64_t dim_;
};

}  // namespace tinytensor::nn
