// Lets a test choose the kernels and the threads.
#pragma once

#include <tinytensor.hpp>
#include <tinytensor/backend/cpu/isa.hpp>

/// Puts the instruction set and the thread count back when a test ends.
struct Settings {
  tinytensor::detail::Isa isa = tinytensor::detail::active_isa();
  int threads = tinytensor::get_num_threads();
  ~Settings() {
    tinytensor::detail::active_isa() = isa;
    tinytensor::set_num_threads(threads);
  }
};
