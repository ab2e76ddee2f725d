// The base of layers that only apply an op.
#pragma once

#include <type_traits>

#include "tinytensor/nn/module.hpp"

namespace tinytensor::nn {

/// What layers have in common that have no parameters, and apply one op with fixed settings.
template <Floating T, class Settings>
class OpLayer : public Module<T> {
 public:
  /// Applies the layer's op.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return op_(in, settings_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 protected:
  /// A function of the input and the settings.
  using Op = Variable<T> (*)(const Variable<T>&, Settings);

  /// `shown` is what `summary` prints for the layer.
  OpLayer(Op op, Settings settings, const auto& shown) : op_(op), settings_(settings) {
    this->set_description(detail::text(shown));
  }

 private:
  Op op_;
  std::remove_cvref_t<Settings> settings_;
};

}  // namespace tinytensor::nn
