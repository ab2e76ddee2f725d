// Lets an assignment to the temporary `x[index]` find `x` and `index` again.
//
// `x[mask]` is a plain Tensor or Variable, so that every op takes it, and it is a copy. Yet
// `x[mask] = 0` must write into `x`. What stands between the brackets is a temporary too, and lives
// until the end of the statement. For that long it notes, in a list for each thread, where the
// result lies and what it came from. An assignment to a temporary looks for its address there.
#pragma once

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

struct IndexItem;

class SubscriptOrigin {
 public:
  SubscriptOrigin() = default;
  SubscriptOrigin(const SubscriptOrigin&) = delete;
  SubscriptOrigin& operator=(const SubscriptOrigin&) = delete;
  ~SubscriptOrigin() { unlist(); }

  /// The origin of the Tensor or Variable at this address, or null.
  static const SubscriptOrigin* of(const void* handle) {
    const SubscriptOrigin* origin = newest();
    while (origin != nullptr && origin->result != handle) origin = origin->older_;
    return origin;
  }

  void list() {
    unlist();
    older_ = newest();
    newest() = this;
  }

  /// The addresses of `x[index]` and of `x`, which have the same type.
  const void* result = nullptr;
  const void* base = nullptr;
  const List<IndexItem>* items = nullptr;
  /// In `x[0][1]`, the origin of `x[0]`.
  const SubscriptOrigin* parent = nullptr;
  /// `base` again, if it has a name and is not const.
  void* named_base = nullptr;
  /// Whether anything would see a write into the base after this statement.
  bool base_is_seen = false;
  bool gives_view = false;
  /// Does the assignment. It is a pointer, so that a program without `[]` does not compile it.
  void (*assign)(const SubscriptOrigin& origin, const AnyOperand& value) = nullptr;

 private:
  TINYTENSOR_EXPORT static SubscriptOrigin*& newest() {
    static thread_local SubscriptOrigin* origin = nullptr;
    return origin;
  }

  void unlist() {
    SubscriptOrigin** link = &newest();
    while (*link != nullptr && *link != this) link = &(*link)->older_;
    if (*link == this) *link = older_;
  }

  SubscriptOrigin* older_ = nullptr;
};

}  // namespace tinytensor::detail
