// AutocastGuard: mixed precision, by the rules of `torch.autocast` with bfloat16.
#pragma once

#include "tinytensor/core/autocast_mode.hpp"

namespace tinytensor {
namespace detail {

/// Sets `autocaster()`. It is a template so that only a program with a guard compiles it.
template <class = void>
void install_autocaster();

}  // namespace detail

/// Whether this thread is under an `AutocastGuard` that is enabled.
inline bool is_autocast_enabled() { return detail::autocast_mode(); }

/// While one lives, this thread's products and convolutions on float round their operands and
/// results to bfloat16, and its losses run in float. Types in C++ do not change:
/// `storage_type()` says what a Variable holds.
class [[nodiscard]] AutocastGuard {
 public:
  /// `AutocastGuard off(false)` suspends an outer guard.
  template <class Lazy = void>
  explicit AutocastGuard(bool enabled = true) : mode_(enabled) {
    detail::install_autocaster<Lazy>();
  }

 private:
  detail::AutocastModeGuard mode_;
};

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/autocast.ipp"
#endif
