// Tells a module's member from a local copy of it, though one copy constructor makes both.
//
// `fc.weight = w` must change the module, and `auto v = fc.weight; v = w;` must not. So whatever is
// registered has one `Slot`, each copy of the module has a `Seat` at that slot, and only the
// Variable or submodule that holds a seat reads and writes the slot. There are two ways to get one:
//
// - When a module is copied or moved, its base goes first and offers new seats. The members follow,
//   and each takes the seat that was offered for its original.
// - When a holder is destroyed and its module lives on, its latest copy inherits the seat. That is
//   how a seat gets from `register_parameter` into a vector, and survives the vector's growth.
//
// A member behind a `shared_ptr` is not copied with its module, so the copy's seat stays empty.
// When the original is destroyed or assigned to, the empty seat adopts the member's, which keeps
// that open.
//
// After `register_module("fc", fc);` nobody can tell whether `fc` is a member or a local. It gets a
// doubtful seat, which gives no access to the slot and only notes that `fc` has another value.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tinytensor/autograd/node.hpp"

namespace tinytensor::detail {

class Membership;
class ModuleBase;
class ModuleState;

/// The place of one parameter, buffer or submodule, shared by all the copies of its module.
class Slot : public Counted {
 public:
  /// Throws, and changes nothing, if `value` cannot be this parameter or buffer.
  virtual void assign(const NodePtr& value) = 0;
  /// Called when it is read while `function_layer()` is set.
  virtual void note_use() const = 0;

  /// Null once the module is gone.
  ModuleState* owner = nullptr;
  /// Null for a submodule, and for a parameter that is absent.
  NodePtr node;
  bool is_parameter = false;
};

struct Seat final : Counted {
  Seat(Shared<Slot> place, bool in_doubt) : slot(std::move(place)), doubtful(in_doubt) {}

  const Shared<Slot> slot;
  /// Whether it is for the argument of a registration, and not for the result.
  const bool doubtful;
  /// Whether the holder of a doubtful seat has been assigned something else than the slot has.
  std::atomic<bool> strayed{false};
  /// The copy of the module whose seat this is, if it is a copy's.
  std::atomic<const ModuleBase*> module{nullptr};
  /// False once its copy of the module is destroyed, or assigned to, unless it is adopted.
  std::atomic<bool> open{true};
  std::atomic<const Membership*> holder{nullptr};
  /// The holder's latest copy, while that lives.
  std::atomic<const Membership*> heir{nullptr};
  /// Until a member takes this seat of a copy, the member of the original that it was made for.
  std::atomic<const Membership*> awaited{nullptr};
  /// That member's seat, once the original is gone.
  Shared<Seat> adopted;
  /// Whether this seat has been adopted.
  std::atomic<bool> orphan{false};
};

/// A seat for a member of a module that is being copied or moved.
struct Offer {
  Shared<Seat> original;
  Shared<Seat> fresh;
  /// From the original module's address to the new one's.
  std::uintptr_t distance = 0;
  /// The thread's count of nodes when the offer was made.
  std::uint64_t time = 0;
  /// A module that is moved takes the original seats along, and leaves the fresh ones behind.
  bool moving = false;
};

TINYTENSOR_EXPORT inline List<Offer>& open_offers() {
  static thread_local List<Offer> offers;
  return offers;
}

/// The `Sequential` that is running a plain function as a layer on this thread, or null.
TINYTENSOR_EXPORT inline const ModuleState*& function_layer() {
  static thread_local const ModuleState* running = nullptr;
  return running;
}

/// The base of a Variable's insides and of a module: its seat, or its claim to inherit one.
class Membership {
 public:
  Membership() = default;
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() { leave(); }

  /// Null unless this is a member.
  [[nodiscard]] Slot* slot() const { return seat_ ? held_slot() : nullptr; }

  TINYTENSOR_COLD void take(Shared<Seat> seat) const noexcept {
    leave();
    seat->holder = this;
    seat->awaited = nullptr;
    seat_ = std::move(seat);
  }

  /// This is being registered, so it no longer stands for what it was registered as before.
  void forget_doubt() const noexcept {
    if (seat_ && seat_->doubtful) leave_seat();
  }

 protected:
  [[nodiscard]] bool knows_a_seat() const { return seat_ != nullptr; }

  /// This is no member, and has just become a copy of `source`.
  void follow(const Membership& source, bool moving) noexcept {
    leave();
    if (source.seat_) follow_seated(source, moving);
  }

  /// This is no member, and is being assigned `source`. `differs(slot)` compares the two.
  template <class Differs>
  void follow_assigned(const Membership& source, bool moving, const Differs& differs) noexcept {
    if (!seat_ || !seat_->doubtful || !holds_seat()) return follow(source, moving);
    // In `fc = register_module("fc", fc)`, the argument goes on to become the member.
    if (source.seat_ && !source.seat_->doubtful) {
      const Shared<Slot>& place = source.seat_->slot;
      if (place == seat_->slot || (moving && place->owner == seat_->slot->owner)) {
        return follow(source, moving);
      }
    }
    seat_->strayed = differs(*seat_->slot);
    disinherit();
  }

  /// This member has a new value, so its earlier copies no longer stand for it.
  void disinherit() noexcept { seat_->heir = nullptr; }

 private:
  [[nodiscard]] bool holds_seat() const { return seat_->holder == this && seat_->open; }

  [[nodiscard]] Slot* held_slot() const {
    return holds_seat() && !seat_->doubtful ? seat_->slot.get() : nullptr;
  }

  void leave() const noexcept {
    if (seat_) leave_seat();
  }

  TINYTENSOR_COLD void leave_seat() const noexcept {
    const Membership* self = this;
    seat_->heir.compare_exchange_strong(self, nullptr);
    if (seat_->holder == this) {
      seat_->holder = seat_->heir.exchange(nullptr);
      if (seat_->holder == nullptr) seat_->strayed = false;
    }
    seat_ = nullptr;
  }

  TINYTENSOR_COLD void follow_seated(const Membership& source, bool moving) noexcept {
    const bool member = source.holds_seat();
    if (member && !source.seat_->orphan && accept_offer(source)) return;
    if (source.seat_->doubtful && !moving) return;
    if (!member && !(moving && source.seat_->heir == &source)) return;
    seat_ = source.seat_;
    seat_->heir = this;
  }

  bool accept_offer(const Membership& source) noexcept {
    const std::uintptr_t distance =
        reinterpret_cast<std::uintptr_t>(this) - reinterpret_cast<std::uintptr_t>(&source);
    List<Offer>& offers = open_offers();
    for (std::size_t i = offers.size(); i-- > 0;) {
      Offer& offer = offers[i];
      if (offer.original != source.seat_ || !offer.fresh->open) continue;
      // A member that lies in the module itself is known by its address. One in a container is
      // known by being copied at once; when a container is moved, its elements stay as they are.
      const bool at_once = !offer.moving && offer.time == nodes_created();
      if (offer.distance != distance && !at_once) continue;
      take(offer.moving ? offer.original : offer.fresh);
      if (!offer.moving) seat_->strayed = offer.original->strayed.load();
      if (offer.moving) source.take(offer.fresh);
      offer = std::move(offers.back());
      offers.pop_back();
      return true;
    }
    return false;
  }

  // A const member of a module that is moved changes seats too.
  mutable Shared<Seat> seat_;
};

/// What a Variable holds: a node of its own or, for a module's member, whatever is in its slot.
class NodeHandle : public Membership {
 public:
  NodeHandle() = default;
  explicit NodeHandle(NodePtr node) : node_(std::move(node)) {}
  TINYTENSOR_NOINLINE NodeHandle(const NodeHandle& other) noexcept : node_(other.peek()) {
    follow(other, false);
  }
  TINYTENSOR_NOINLINE NodeHandle(NodeHandle&& other) noexcept : node_(other.give()) {
    follow(other, true);
  }
  TINYTENSOR_NOINLINE NodeHandle& operator=(const NodeHandle& other) {
    if (this != &other) assign(other.peek(), other, false);
    return *this;
  }
  // NOLINTNEXTLINE(performance-noexcept-move-constructor): a module may refuse the value
  TINYTENSOR_NOINLINE NodeHandle& operator=(NodeHandle&& other) {
    if (this != &other) assign(slot() != nullptr ? other.peek() : other.give(), other, true);
    return *this;
  }
  TINYTENSOR_NOINLINE ~NodeHandle() = default;

  [[nodiscard]] const NodePtr& node() const { return knows_a_seat() ? seated_node() : node_; }

 private:
  [[nodiscard]] TINYTENSOR_NOINLINE const NodePtr& seated_node() const {
    const Slot* const place = slot();
    if (place == nullptr) return node_;
    if (function_layer() != nullptr) place->note_use();
    return place->node;
  }

  [[nodiscard]] const NodePtr& peek() const noexcept {
    const Slot* const place = slot();
    return place != nullptr ? place->node : node_;
  }

  /// A member that is moved from stays whole.
  NodePtr give() noexcept {
    if (const Slot* const place = slot()) return place->node;
    return std::move(node_);
  }

  TINYTENSOR_NOINLINE void assign(NodePtr value, const NodeHandle& source, bool moving) {
    if (Slot* const place = slot()) {
      place->assign(value);
      disinherit();
    } else {
      follow_assigned(source, moving, [&](const Slot& other) { return other.node != value; });
    }
    node_ = std::move(value);
  }

  NodePtr node_;
};

}  // namespace tinytensor::detail
