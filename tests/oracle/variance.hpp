// Reads the arguments of var, std and their forms with the mean.
#pragma once

#include "arguments.hpp"

namespace oracle {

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

}  // namespace oracle
