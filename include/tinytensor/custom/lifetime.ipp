// Defines what lifetime.hpp declares.
#pragma once

#include <mutex>
#include <utility>

#include "tinytensor/custom/lifetime_state.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE const Shared<Lifetime::State>& Lifetime::state() const {
  if (!state_) state_ = Shared(new State);
  return state_;
}

TINYTENSOR_DEFINE void Lifetime::end() noexcept {
  definition = nullptr;
  if (const Shared<State> state = std::move(state_)) {
    const std::lock_guard lock(state->mutex);
    state->alive = false;
  }
}

}  // namespace tinytensor::detail
