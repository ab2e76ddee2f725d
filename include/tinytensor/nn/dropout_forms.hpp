// Layers that drop whole channels, or that keep the mean and the variance.
#pragma once

#include <string_view>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/dropout_forms.hpp"

namespace tinytensor::nn {

/// What the further forms of dropout have in common.
template <Floating T>
class DropoutBase : public Module<T> {
 public:
  /// In training, draws a mask from the default generator. In evaluation it returns `x`.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) {
      return op_(in, p_, this->is_training(), default_generator());
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 protected:
  /// A function with the parameters of `dropout`.
  using Op = Variable<T> (*)(const Variable<T>&, double, Flag, Generator&);

  /// `name` is the class's, for errors.
  DropoutBase(std::string_view name, Op op, double p) : op_(op), p_(p) {
    detail::check_drop_rate(name, p);
    this->set_description(detail::text(p));
  }

 private:
  Op op_;
  double p_;
};

/// Applies `dropout1d`.
template <Floating T = float>
struct Dropout1d : DropoutBase<T> {
  /// `p` is the chance that a channel is dropped, from 0 to 1.
  explicit Dropout1d(double p = 0.5) : DropoutBase<T>("Dropout1d", dropout1d, p) {}
};

/// Applies `dropout2d`.
template <Floating T = float>
struct Dropout2d : DropoutBase<T> {
  /// `p` is the chance that a channel is dropped, from 0 to 1.
  explicit Dropout2d(double p = 0.5) : DropoutBase<T>("Dropout2d", dropout2d, p) {}
};

/// Applies `dropout3d`.
template <Floating T = float>
struct Dropout3d : DropoutBase<T> {
  /// `p` is the chance that a channel is dropped, from 0 to 1.
  explicit Dropout3d(double p = 0.5) : DropoutBase<T>("Dropout3d", dropout3d, p) {}
};

/// Applies `alpha_dropout`.
template <Floating T = float>
struct AlphaDropout : DropoutBase<T> {
  /// `p` is the chance that an element is dropped, from 0 to 1.
  explicit AlphaDropout(double p = 0.5) : DropoutBase<T>("AlphaDropout", alpha_dropout, p) {}
};

/// Applies `feature_alpha_dropout`.
template <Floating T = float>
struct FeatureAlphaDropout : DropoutBase<T> {
  /// `p` is the chance that a channel is dropped, from 0 to 1.
  explicit FeatureAlphaDropout(double p = 0.5)
      : DropoutBase<T>("FeatureAlphaDropout", feature_alpha_dropout, p) {}
};

}  // namespace tinytensor::nn
