// Defines what membership.hpp declares.
#pragma once

#include <cstddef>

#include "tinytensor/autograd/membership.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD void Membership::bind(Shared<Binding> binding) const noexcept {
  unbind();
  binding->holder = this;
  binding->made_for = nullptr;
  binding_ = std::move(binding);
}

TINYTENSOR_DEFINE_COLD void Membership::note_watcher_assigned(const Membership& source, bool moving,
                                                              bool differs) noexcept {
  // In `fc = register_module("fc", fc)`, the argument goes on to become the member.
  if (source.binding_ && !source.binding_->watch_only) {
    const Shared<Slot>& place = source.binding_->slot;
    if (place == binding_->slot || (moving && place->owner == binding_->slot->owner)) {
      return note_copied_from(source, moving);
    }
  }
  binding_->reassigned = differs;
  forget_copies();
}

TINYTENSOR_DEFINE_COLD void Membership::pass_binding_on() const noexcept {
  const Membership* self = this;
  binding_->latest_copy.compare_exchange_strong(self, nullptr);
  if (binding_->holder == this) {
    binding_->holder = binding_->latest_copy.exchange(nullptr);
    if (binding_->holder == nullptr) binding_->reassigned = false;
  }
  binding_ = nullptr;
}

TINYTENSOR_DEFINE_COLD void Membership::follow_bound(const Membership& source,
                                                     bool moving) noexcept {
  const Binding& binding = *source.binding_;
  const bool source_holds = source.holds_binding();
  if (source_holds && !binding.outlives_module && take_offer(source)) return;
  // A copy of a registration's argument is plainly a local.
  if (binding.watch_only && !moving) return;
  // The claim to inherit comes from the holder, or moves on from the copy that has it.
  if (!source_holds && !(moving && binding.latest_copy == &source)) return;
  binding_ = source.binding_;
  binding_->latest_copy = this;
}

TINYTENSOR_DEFINE_COLD bool Membership::take_offer(const Membership& source) noexcept {
  const std::uintptr_t distance =
      reinterpret_cast<std::uintptr_t>(this) - reinterpret_cast<std::uintptr_t>(&source);
  List<BindingOffer>& offers = binding_offers();
  for (std::size_t i = offers.size(); i-- > 0;) {
    BindingOffer& offer = offers[i];
    if (offer.original != source.binding_ || !offer.fresh->open) continue;
    // A member that lies in the module itself is known by its address. One in a container is known
    // by being copied before any node is made; when a container is moved, its elements stay put.
    const bool lies_in_module = offer.distance == distance;
    const bool copied_with_module = !offer.moving && offer.time == last_serial();
    if (!lies_in_module && !copied_with_module) continue;
    if (offer.moving) {
      bind(offer.original);
      source.bind(offer.fresh);
    } else {
      bind(offer.fresh);
      binding_->reassigned = offer.original->reassigned.load();
    }
    offer = std::move(offers.back());
    offers.pop_back();
    return true;
  }
  return false;
}

}  // namespace tinytensor::detail
