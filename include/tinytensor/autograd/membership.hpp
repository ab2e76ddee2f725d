// Tells a module's member from a local copy of it, though one copy constructor makes both.
//
//   fc.weight = w;        // must change the module, and every copy of the module
//   auto v = fc.weight;
//   v = w;                // must change only v
//
// So each registered parameter, buffer or submodule has one `Slot`, which all copies of its module
// share, and each copy has its own `Binding` to that slot. One C++ object holds the binding: the
// member. Only it reads and writes the slot. A binding gets to its member in one of two ways:
//
// 1. Inheritance. `register_parameter` returns a temporary that holds the binding. When a holder is
//    destroyed, its latest copy inherits the binding. That takes it into the member, also one in a
//    vector, and from element to element when the vector grows. `v` inherits nothing, because
//    `fc.weight` lives on.
// 2. An offer. When a module is copied or moved, C++ copies its base class first, which makes new
//    bindings and offers them. The members are copied next, and each takes the binding that was
//    offered for its original.
//
// nn/module_handle.hpp has the module's side of this, and the cases that need more.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

class Membership;
class ModuleHandle;
class ModuleState;

/// The place of one parameter, buffer or submodule, shared by all the copies of its module.
/// `ModuleSlot` is the only kind.
class Slot : public Counted {
 public:
  /// Throws, and changes nothing, if `value` cannot be this parameter or buffer.
  virtual void assign(const NodePtr& value) = 0;
  /// Called when it is read while `sequential_in_function()` is set. Throws if this parameter is
  /// not part of that model, and so would never learn.
  virtual void check_use_in_function() const = 0;

  /// Null once the module is gone.
  ModuleState* owner = nullptr;
  /// Null for a submodule, and for a parameter that is absent.
  NodePtr node;
  bool is_parameter = false;
};

/// Ties one member of one copy of a module to its slot.
struct Binding final : Counted {
  Binding(Shared<Slot> place, bool only_watches)
      : slot(std::move(place)), watch_only(only_watches) {}

  const Shared<Slot> slot;
  /// The copy of the module that it belongs to; null until that is first copied.
  std::atomic<const ModuleHandle*> module{nullptr};
  /// False once that copy is destroyed or assigned to. The holder is then an ordinary local.
  std::atomic<bool> open{true};
  /// The member, or the temporary that is on its way to become the member.
  std::atomic<const Membership*> holder{nullptr};
  /// The holder's latest copy, while that lives. It inherits the binding.
  std::atomic<const Membership*> latest_copy{nullptr};

  // After `register_module("fc", fc);` nobody can tell whether `fc` is a member or a local.
  /// Whether the holder is such an argument. It gets no access to the slot.
  const bool watch_only;
  /// Whether that argument has since been assigned something else than the slot has.
  std::atomic<bool> reassigned{false};

  // A member behind a `shared_ptr` is not copied with its module, so nobody takes the copy's
  // binding.
  /// Until a member takes this binding, the original module's member that it was made for.
  std::atomic<const Membership*> made_for{nullptr};
  /// That member's own binding, which this one keeps open once the original module is gone.
  Shared<Binding> kept_open;
  /// Whether another binding keeps this one open.
  std::atomic<bool> outlives_module{false};
};

/// A new binding for a member of a module that is being copied or moved.
struct BindingOffer {
  Shared<Binding> original;
  Shared<Binding> fresh;
  /// From the original module's address to the new one's.
  std::uintptr_t distance = 0;
  /// The thread's `last_serial()` when the offer was made. It is stale once a node has been made.
  std::uint64_t time = 0;
  /// A module that is moved takes the original bindings along, and leaves the fresh ones behind.
  bool moving = false;
};

TINYTENSOR_EXPORT inline List<BindingOffer>& binding_offers() {
  static thread_local List<BindingOffer> offers;
  return offers;
}

/// The `Sequential` that is running a plain function as a layer on this thread, or null.
TINYTENSOR_EXPORT inline const ModuleState*& sequential_in_function() {
  static thread_local const ModuleState* running = nullptr;
  return running;
}

/// The part of a Variable or a module that holds a binding, or may inherit one.
class Membership {
 public:
  Membership() = default;
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() { unbind(); }

  /// Null unless this is a member.
  [[nodiscard]] Slot* slot() const {
    return binding_ && holds_binding() && !binding_->watch_only ? binding_->slot.get() : nullptr;
  }

  /// Makes this the holder of `binding`.
  void bind(Shared<Binding> binding) const noexcept;

  /// This is being registered again, so it no longer stands for what it was registered as before.
  void stop_watching() const noexcept {
    if (binding_ && binding_->watch_only) unbind();
  }

 protected:
  /// False for nearly every Variable, which then needs none of the rest.
  [[nodiscard]] bool has_binding() const { return binding_ != nullptr; }

  /// This is no member, and has just become a copy of `source`. It may take an offer, or become
  /// the one that inherits.
  void note_copied_from(const Membership& source, bool moving) noexcept {
    unbind();
    if (source.binding_) follow_bound(source, moving);
  }

  /// The slot that this watches as the argument of a registration; otherwise null.
  [[nodiscard]] const Slot* watched_slot() const {
    return binding_ && binding_->watch_only && holds_binding() ? binding_->slot.get() : nullptr;
  }

  /// This watches a slot, and is being assigned `source`, which `differs` from the slot or not.
  void note_watcher_assigned(const Membership& source, bool moving, bool differs) noexcept;

  /// This member has a new value, so its earlier copies no longer stand for it.
  void forget_copies() noexcept { binding_->latest_copy = nullptr; }

 private:
  [[nodiscard]] bool holds_binding() const { return binding_->holder == this && binding_->open; }

  void unbind() const noexcept {
    if (binding_) pass_binding_on();
  }

  void pass_binding_on() const noexcept;
  void follow_bound(const Membership& source, bool moving) noexcept;
  bool take_offer(const Membership& source) noexcept;

  // A const member of a module that is moved changes bindings too.
  mutable Shared<Binding> binding_;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/membership.ipp"
#endif
