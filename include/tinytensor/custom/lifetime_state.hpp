// What a Lifetime shares with the calls that were made during it.
#pragma once

#include <mutex>

#include "tinytensor/custom/lifetime.hpp"

namespace tinytensor::detail {

struct Lifetime::State final : Counted {
  /// Held while the kernel runs, so that another thread cannot destroy the op meanwhile.
  std::mutex mutex;
  bool alive = true;
};

}  // namespace tinytensor::detail
