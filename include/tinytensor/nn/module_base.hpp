// How a module is copied, moved and assigned, whatever its element type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "tinytensor/nn/registry.hpp"

namespace tinytensor::detail {

/// The seats of one copy of a module. They close with it.
class Seats {
 public:
  Seats() = default;
  Seats(const Seats&) = delete;
  Seats& operator=(const Seats&) = delete;
  ~Seats() { close(nullptr); }

  TINYTENSOR_COLD const Shared<Seat>& add(Slot& slot, bool doubtful = false) {
    seats_.push_back(Shared(new Seat(Shared<Slot>::again(slot), doubtful)));
    const RegistryLock lock;
    static_cast<Entry&>(slot).seats.push_back(seats_.back().get());
    return seats_.back();
  }

  /// Becomes the seats of `module`, at `distance` from that of `original`, and offers them to the
  /// members that are copied or moved next.
  TINYTENSOR_COLD void succeed(const ModuleBase& module, Seats& original, std::uintptr_t distance,
                               bool moving) {
    close(&module);
    List<Offer>& offers = open_offers();
    for (std::size_t i = offers.size(); i-- > 0;) {
      if (offers[i].fresh->open && offers[i].time == nodes_created()) continue;
      offers[i] = std::move(offers.back());
      offers.pop_back();
    }
    // Offers are searched from the back, so the first member's goes last.
    for (std::size_t i = original.seats_.size(); i-- > 0;) {
      const Shared<Seat>& seat = original.seats_[i];
      const Membership* const holder = seat->holder;
      const Membership* const member = holder != nullptr ? holder : seat->awaited.load();
      if (member == nullptr) continue;
      const Shared<Seat>& fresh = add(*seat->slot, seat->doubtful);
      if (!moving) fresh->awaited = member;
      if (holder != nullptr) offers.push_back({seat, fresh, distance, nodes_created(), moving});
    }
    for (std::size_t i = 0; i < seats_.size() / 2; ++i) {
      std::swap(seats_[i], seats_[seats_.size() - 1 - i]);
    }
    if (moving) seats_.swap(original.seats_);
    for (const Shared<Seat>& seat : seats_) seat->module = &module;
  }

 private:
  static bool same_class(const ModuleBase& one, const ModuleBase* other) noexcept;

  /// A module that is destroyed has lost its own members, so any other is shared. One that is
  /// `assigned` to still has them, and a member is shared only if a copy of its whole class did
  /// not copy it.
  TINYTENSOR_COLD void close(const ModuleBase* assigned) noexcept {
    for (const Shared<Seat>& seat : seats_) {
      const RegistryLock lock;
      if (seat->adopted) give_up(std::exchange(seat->adopted, nullptr), seat.get(), nullptr);
      give_up(seat, seat.get(), assigned);
    }
    seats_.clear();
  }

  /// Closes `seat`, unless another than `leaving` can adopt it. Call it under the lock.
  static void give_up(const Shared<Seat>& seat, const Seat* leaving,
                      const ModuleBase* assigned) noexcept {
    List<Seat*>& all = static_cast<Entry&>(*seat->slot).seats;
    const Membership* const holder = seat->holder;
    for (Seat* other : all) {
      if (holder == nullptr || other == leaving || other->adopted || other->awaited != holder)
        continue;
      if (assigned != nullptr && !same_class(*assigned, other->module)) continue;
      seat->orphan = true;
      other->adopted = seat;
      return;
    }
    seat->open = false;
    remove_one(all, seat.get());
  }

  List<Shared<Seat>> seats_;
};

/// A handle on a `ModuleState`. One that was moved from still has it.
class ModuleBase : private Membership {
 public:
  /// A module with no members.
  TINYTENSOR_COLD ModuleBase() : state_(new ModuleState) {}
  /// A copy shares the parameters, buffers and submodules.
  TINYTENSOR_COLD ModuleBase(const ModuleBase& other) noexcept { begin_as(other, false); }
  /// Shares them too, and the other stays whole.
  TINYTENSOR_COLD ModuleBase(ModuleBase&& other) noexcept { begin_as(other, true); }
  /// If this is a registered submodule, the other replaces it in its parent.
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment,cert-oop54-cpp): `assign` allows for it
  ModuleBase& operator=(const ModuleBase& other) {
    assign(other, false);
    return *this;
  }
  /// The same, from a module that is moved.
  // NOLINTNEXTLINE(performance-noexcept-move-constructor): a parent may refuse the module
  ModuleBase& operator=(ModuleBase&& other) {
    assign(other, true);
    return *this;
  }
  TINYTENSOR_COLD virtual ~ModuleBase() = default;

 private:
  friend struct ModuleAccess;

  [[nodiscard]] TINYTENSOR_NOINLINE const Shared<ModuleState>& shared_state() const {
    if (!state_) throw std::bad_alloc();
    return state_;
  }

  void begin_as(const ModuleBase& other, bool moving) noexcept {
    follow(other, moving);
    try {
      take_over(other, moving);
    } catch (const std::bad_alloc&) {  // With no state, it throws that again when it is used.
    }
  }

  void take_over(const ModuleBase& other, bool moving) {
    const auto address = [](const void* object) {
      return reinterpret_cast<std::uintptr_t>(object);
    };
    seats_.succeed(*this, other.seats_, address(this) - address(&other), moving);
    state_ = other.shared_state();
  }

  TINYTENSOR_COLD void assign(const ModuleBase& other, bool moving) {
    if (this == &other) return;
    if (auto* const entry = static_cast<Entry*>(slot())) {
      // A copy of the parent finds the entry changed already: see `replace_in_parent`.
      if (entry->child == state_ && state_ != other.state_) replace_in_parent(*entry, other);
      disinherit();
    } else {
      follow_assigned(other, moving, [&](const Slot& place) {
        return static_cast<const Entry&>(place).child != other.state_;
      });
    }
    take_over(other, moving);
  }

  /// Each copy of the parent has a C++ object of its own for this submodule, with its own options,
  /// so each is assigned to.
  void replace_in_parent(Entry& entry, const ModuleBase& other) {
    check(!other.shared_state()->contains(entry.owner, nullptr), "Module: \"", entry.name,
          "\" would contain itself");
    List<ModuleBase*> twins;
    {
      const RegistryLock lock;
      for (const Seat* seat : entry.seats) {
        const auto* const twin = static_cast<const ModuleBase*>(seat->holder.load());
        if (twin != nullptr && twin != this && !seat->doubtful)
          twins.push_back(const_cast<ModuleBase*>(twin));
      }
    }
    const bool whole = typeid(*this) == *entry.type && typeid(other) == *entry.type;
    check(twins.empty() || (whole && entry.assign_module != nullptr), "Module: \"", entry.name,
          "\" cannot be replaced while its parent has copies, as in a Sequential, because its ",
          "class holds a string, a container or a module of a derived class; assign before the ",
          "parent is copied, or copy the values with load_state_dict");
    ModuleState::replace_child(entry, other.state_);
    for (ModuleBase* twin : twins) entry.assign_module(*twin, other);
  }

  Shared<ModuleState> state_;
  // Only a move changes the original's.
  mutable Seats seats_;
};

inline bool Seats::same_class(const ModuleBase& one, const ModuleBase* other) noexcept {
  return other != nullptr && typeid(one) == typeid(*other);
}

/// The library's way into a module.
struct ModuleAccess {
  static ModuleState& state(const ModuleBase& module) { return *module.shared_state(); }
  static Seats& seats(ModuleBase& module) { return module.seats_; }

  TINYTENSOR_COLD static void check_name(const ModuleBase& module, const std::string& name) {
    check(!name.empty() && name.find('.') == std::string::npos, "Module: the name \"", name,
          "\" must not be empty or hold a dot");
    for (const Shared<Entry>& entry : state(module).entries) {
      check(entry->name != name, "Module: the name \"", name,
            "\" is registered twice; to replace it, assign to the member");
    }
  }

  /// Registers the leaf of `member`, which may be undefined, and gives it one of `seats`.
  TINYTENSOR_COLD static void add_leaf(ModuleBase& module, const std::string& name,
                                       const NodeHandle& member, bool is_parameter, Seats& seats) {
    check_name(module, name);
    const NodePtr& leaf = member.node();
    check(!leaf || leaf->is_leaf(), "Module: the parameter \"", name,
          "\" must be a leaf; register its value()");
    if (leaf) leaf->detached = false;
    member.take(seats.add(state(module).add_leaf(name, leaf, is_parameter)));
  }

  TINYTENSOR_COLD static Entry& add_child(ModuleBase& module, const std::string& name,
                                          const ModuleBase& child) {
    check_name(module, name);
    return state(module).add_child(name, child.shared_state(), typeid(child));
  }

  static const Membership& membership(const ModuleBase& module) { return module; }

  /// `argument` has just been registered in `module`, and may be a member or a local.
  TINYTENSOR_COLD static void doubt(ModuleBase& module, const Membership& argument) {
    if (argument.slot() != nullptr) return;
    argument.take(module.seats_.add(*state(module).entries.back(), true));
  }

  /// Makes `child` the member that stands for `entry`.
  template <class Child>
  static void seat(Child& child, Entry& entry, Seats& seats) {
    // A vector claims that it can be assigned whatever it holds, and fails to compile if that is
    // not so. A class that is copied without throwing holds no container.
    if constexpr (std::is_nothrow_copy_constructible_v<Child> && std::is_copy_assignable_v<Child>) {
      entry.assign_module = &assign_as<Child>;
    }
    ModuleBase& base = child;
    base.take(seats.add(entry));
  }

 private:
  template <class Child>
  TINYTENSOR_COLD static void assign_as(ModuleBase& target, const ModuleBase& source) {
    static_cast<Child&>(target) = static_cast<const Child&>(source);
  }
};

inline ModuleState& state_of(const ModuleBase& module) { return ModuleAccess::state(module); }

}  // namespace tinytensor::detail
