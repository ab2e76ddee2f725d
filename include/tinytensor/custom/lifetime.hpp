// Tells the record of an earlier call whether the CustomOp that made it still exists.
#pragma once

#include "tinytensor/core/shared.hpp"

namespace tinytensor::detail {

struct Definition;

/// A kernel may refer to anything that lived as long as its op did, so it is never called after.
class Lifetime {
 public:
  struct State;

  Lifetime() = default;
  /// A copy of an op has a life of its own, and an op that is assigned to begins a new one.
  Lifetime(const Lifetime& /*other*/) noexcept {}
  Lifetime& operator=(const Lifetime& other) noexcept {
    if (this != &other) end();
    return *this;
  }
  Lifetime(Lifetime&& other) noexcept { other.end(); }
  Lifetime& operator=(Lifetime&& other) noexcept {
    other.end();
    end();
    return *this;
  }
  ~Lifetime() { end(); }

  /// Call it under `Lock::outside_calls`.
  [[nodiscard]] const Shared<State>& state() const;

  /// The copy of the op that was made during this life, or null. `Lock::custom_ops` guards it.
  mutable Shared<Definition> definition;

 private:
  void end() noexcept;

  mutable Shared<State> state_;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/custom/lifetime.ipp"
#endif
