// A list of a user's callbacks, each of which can be taken out again through a handle.
#pragma once

#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/shared.hpp"

namespace tinytensor {

namespace detail {

/// What a list shares with a handle. `hook` is null once it was removed.
struct HookCell final : Counted {
  Shared<Counted> hook;
};

template <class Hook>
class HookList;

}  // namespace detail

/// What registering a hook returns. The hook stays until `remove()`, even if the handle is dropped.
class RemovableHandle {
 public:
  /// A handle on no hook.
  RemovableHandle() = default;

  /// Takes the hook out, and frees what it captured. A hook may remove itself.
  void remove() const {
    if (cell_) cell_->hook = nullptr;
  }

 private:
  template <class Hook>
  friend class detail::HookList;

  detail::Shared<detail::HookCell> cell_;
};

namespace detail {

template <class Hook>
class HookList {
 public:
  /// Takes over the result of a `new`.
  RemovableHandle add(Hook* fresh) {
    Shared<Counted> hook(fresh);
    // A program may add and remove a hook at every step, so the empty cells must go.
    List<Shared<HookCell>> kept;
    for (const Shared<HookCell>& cell : cells_) {
      if (cell->hook) kept.push_back(cell);
    }
    RemovableHandle handle;
    handle.cell_ = Shared(new HookCell);
    handle.cell_->hook = std::move(hook);
    kept.push_back(handle.cell_);
    cells_.swap(kept);
    return handle;
  }

  /// The hooks, oldest first. They stay alive in the result, whatever they do to this list.
  [[nodiscard]] List<Shared<Hook>> current() const {
    List<Shared<Hook>> hooks;
    for (const Shared<HookCell>& cell : cells_) {
      if (cell->hook) hooks.push_back(Shared<Hook>::again(static_cast<Hook&>(*cell->hook)));
    }
    return hooks;
  }

 private:
  List<Shared<HookCell>> cells_;
};

}  // namespace detail
}  // namespace tinytensor
