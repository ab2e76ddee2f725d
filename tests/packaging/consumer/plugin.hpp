// What the plug-in exports. As a shared library, it hides all its other symbols.
#pragma once

#include <tinytensor.hpp>

struct Plugin {
  using Tensor = tinytensor::Tensor<float>;
  using Variable = tinytensor::Variable<float>;

  bool (*builds_a_graph)();
  float (*draw)();
  void (*fail)();
  int (*threads)();
  Variable (*square)(const Variable& x);
  Tensor (*product)(const Tensor& a, const Tensor& b);
};

/// From plugin.cpp if that is linked, and otherwise from loader.cpp.
[[gnu::visibility("default")]] const Plugin& plugin();
