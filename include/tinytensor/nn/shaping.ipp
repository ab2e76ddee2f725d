// Defines what shaping.hpp declares.
#pragma once

#include <vector>

#include "tinytensor/nn/shaping.hpp"

namespace tinytensor::nn {

template <Floating T>
Pad2dBase<T>::Pad2dBase(const Dims& padding, const char* mode)
    : amounts_(padding.rank() == 1 ? detail::filled(4, padding[0]) : Shape(padding)), mode_(mode) {
  detail::check(amounts_.rank() == 4, "padding ", padding,
                " must be one number, or left, right, top and bottom");
  this->set_description(to_string(padding));
}

template <Floating T>
Variable<T> Pad2dBase<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) {
    return pad(in, std::vector<std::int64_t>(amounts_.begin(), amounts_.end()), {.mode = mode_});
  });
}

}  // namespace tinytensor::nn
