// What the plug-in exports. As a shared library, it hides all its other symbols.
#pragma once

#include <tinytensor.hpp>

[[gnu::visibility("default")]] bool plugin_builds_a_graph();
[[gnu::visibility("default")]] float plugin_draw();
[[gnu::visibility("default")]] void plugin_fail();
[[gnu::visibility("default")]] int plugin_threads();
[[gnu::visibility("default")]] tinytensor::Variable<float> plugin_square(
    const tinytensor::Variable<float>& x);
[[gnu::visibility("default")]] tinytensor::Tensor<float> plugin_product(
    const tinytensor::Tensor<float>& a, const tinytensor::Tensor<float>& b);
