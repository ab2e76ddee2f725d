// What a module holds, and how it is copied, moved and assigned. Read autograd/membership.hpp
// first.
//
// Two cases need more than that file describes:
//
// - A member behind a `shared_ptr` is not copied with its module, so it does not take the copy's
//   binding, and keeps the original's. When the original module is destroyed or assigned to, the
//   copy's unused binding keeps that one open.
// - A submodule has options, such as a stride, that lie in the C++ object and not in the slot. So
//   `net.fc = other` also assigns `other` to the member `fc` of every other copy of `net`.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/autograd/node_handle.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor {

namespace nn {
class ModuleBase;
}

namespace detail {

class ModuleSlot;

/// The bindings of one copy of a module. They close with it.
class Bindings {
 public:
  Bindings() = default;
  Bindings(const Bindings&) = delete;
  Bindings& operator=(const Bindings&) = delete;
  TINYTENSOR_DEFINE_COLD ~Bindings();

  const Shared<Binding>& add(Slot& slot, bool watch_only = false);

  [[nodiscard]] bool contains(const Binding& binding) const;

  /// Closes these, and makes a new one for each of `original`, which lies `distance` bytes before.
  /// They are offered to the members of `module`, which are copied or moved next.
  void offer_copies(const ModuleHandle& module, Bindings& original, std::uintptr_t distance,
                    bool moving);

 private:
  /// `assigned` is the module if it is being assigned to, and null if it is being destroyed.
  void close(const ModuleHandle* assigned) noexcept;

  List<Shared<Binding>> all_;
};

/// A module's share in a `ModuleState`. One that was moved from still has it.
class ModuleHandle : public Membership {
 public:
  using AssignModule = void (*)(nn::ModuleBase& target, const nn::ModuleBase& source);

  /// For a new module, with no members.
  TINYTENSOR_DEFINE_COLD explicit ModuleHandle(nn::ModuleBase& owner);
  /// For a module that is being copied or moved from that of `other`.
  TINYTENSOR_DEFINE_COLD ModuleHandle(nn::ModuleBase& owner, const ModuleHandle& other,
                                      bool moving) noexcept;
  TINYTENSOR_DEFINE_COLD ~ModuleHandle();

  /// If the module is a registered submodule, that of `other` replaces it in its parent.
  void assign(const ModuleHandle& other, bool moving);

  [[nodiscard]] const Shared<ModuleState>& state() const;

  /// Registers the leaf of `member`, which may be undefined. `member` gets a binding among
  /// `bindings`, which are this module's own unless all its copies share the member.
  void add_leaf(const std::string& name, const NodeHandle& member, bool is_parameter,
                Bindings& bindings);

  /// Registers `child` without a binding, so that assigning to it does not change this module.
  ModuleSlot& add_child(const std::string& name, const ModuleHandle& child);

  /// Registers `member`, and gives it a binding as `add_leaf` does. `assign_module` may be null.
  void add_member_child(const std::string& name, const ModuleHandle& member,
                        AssignModule assign_module, Bindings& bindings);

  /// `argument` has just been registered here, and may be a member or a local.
  void watch(const Membership& argument);

  [[nodiscard]] Bindings& own_bindings() { return bindings_; }
  /// Whether the binding is that of a member of this copy of the module.
  [[nodiscard]] bool owns(const Binding& binding) const { return bindings_.contains(binding); }

  /// Makes a new module, which has no members, a handle on another's state.
  void adopt(const Shared<ModuleState>& state) { state_ = state; }

  /// The module that this is part of.
  nn::ModuleBase& module;

 private:
  void check_name(const std::string& name) const;
  void share_state_of(const ModuleHandle& other, bool moving);
  void replace_in_parent(ModuleSlot& place, const ModuleHandle& other);

  Shared<ModuleState> state_;
  // A move changes those of the original, which may be const.
  mutable Bindings bindings_;
};

}  // namespace detail
}  // namespace tinytensor
