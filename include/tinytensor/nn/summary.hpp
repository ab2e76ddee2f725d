// Prints a module as a tree of its layers, with their numbers of parameters.
#pragma once

#include <iosfwd>

#include "tinytensor/nn/module.hpp"

namespace tinytensor::nn {

/// Prints the tree of layers, each with the size of its own parameters, and then the totals.
std::ostream& operator<<(std::ostream& out, const ModuleBase& module);

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/summary.ipp"
#endif
