// A growing array for the library's own bookkeeping. Public signatures use std::vector.
//
// It exists for the sake of header-only programs. The library keeps lists of about sixty element
// types, and a std::vector instantiates some sixty functions for each, where a List has a handful.
// Its memory comes from SmallBlocks, which also spares a small model's step its calls to malloc.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <new>
#include <type_traits>

#include "tinytensor/core/small_blocks.hpp"

namespace tinytensor::detail {

/// The part of a List that does not depend on the element type.
class ListMemory {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

 protected:
  void swap_memory(ListMemory& other) noexcept {
    const ListMemory mine = *this;
    *this = other;
    other = mine;
  }

  /// Moves `count` items to new memory, and destroys the old ones.
  using Relocate = void (*)(void* to, void* from, std::size_t count);

  /// Makes room for at least `count` items. With a null `move_items`, they are copied as bytes.
  void grow(std::size_t count, std::size_t item_bytes, Relocate move_items);
  void free_memory(std::size_t item_bytes) noexcept {
    SmallBlocks::give_back(items_, capacity_ * item_bytes);
  }

  void* items_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

/// Its members mean what those of `std::vector` do. Moving an element must not throw.
template <class T>
class List : public ListMemory {
 public:
  using value_type = T;

  List() = default;
  TINYTENSOR_NOINLINE explicit List(std::size_t count) : List() {
    T* const items = first_memory(count);
    for (std::size_t i = 0; i < count; size_ = ++i) new (items + i) T();
  }
  List(std::size_t count, const T& item) : List() {
    T* const items = first_memory(count);
    for (std::size_t i = 0; i < count; size_ = ++i) new (items + i) T(item);
  }
  List(std::initializer_list<T> items) : List(items.begin(), items.end()) {}
  template <class Iterator>
  TINYTENSOR_NOINLINE List(Iterator first, Iterator last) : List() {
    T* const items = first_memory(static_cast<std::size_t>(last - first));
    for (; first != last; ++first, ++size_) new (items + size_) T(*first);
  }
  List(const List& other) : List(other.begin(), other.end()) {}
  List(List&& other) noexcept { swap_memory(other); }
  List& operator=(List other) noexcept {
    swap_memory(other);
    return *this;
  }
  TINYTENSOR_NOINLINE ~List() {
    static_assert(alignof(T) <= alignof(std::max_align_t));
    if (items_ == nullptr) return;
    clear();
    free_memory(sizeof(T));
  }

  [[nodiscard]] T* data() { return static_cast<T*>(items_); }
  [[nodiscard]] const T* data() const { return static_cast<const T*>(items_); }
  [[nodiscard]] T* begin() { return static_cast<T*>(items_); }
  [[nodiscard]] const T* begin() const { return static_cast<const T*>(items_); }
  [[nodiscard]] T* end() { return static_cast<T*>(items_) + size_; }
  [[nodiscard]] const T* end() const { return static_cast<const T*>(items_) + size_; }
  [[nodiscard]] T& back() { return static_cast<T*>(items_)[size_ - 1]; }
  [[nodiscard]] const T& back() const { return static_cast<const T*>(items_)[size_ - 1]; }
  T& operator[](std::size_t index) { return static_cast<T*>(items_)[index]; }
  const T& operator[](std::size_t index) const { return static_cast<const T*>(items_)[index]; }

  /// The item is taken by value, so it may be one of this list's own.
  TINYTENSOR_NOINLINE void push_back(T item) {
    if (size_ == capacity_) reserve(size_ + 4);
    new (static_cast<T*>(items_) + size_++) T(static_cast<T&&>(item));
  }

  void swap(List& other) noexcept { swap_memory(other); }

  void pop_back() { static_cast<T*>(items_)[--size_].~T(); }

  void clear() {
    while (size_ > 0) static_cast<T*>(items_)[--size_].~T();
  }

  TINYTENSOR_NOINLINE void resize(std::size_t count) {
    reserve(count);
    T* const items = static_cast<T*>(items_);
    while (size_ > count) items[--size_].~T();
    for (std::size_t i = size_; i < count; size_ = ++i) new (items + i) T();
  }

  void reserve(std::size_t count) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      grow(count, sizeof(T), nullptr);
    } else {
      grow(count, sizeof(T), &relocate);
    }
  }

  friend bool operator==(const List& a, const List& b) {
    bool equal = a.size() == b.size();
    for (std::size_t i = 0; equal && i < a.size(); ++i) equal = a[i] == b[i];
    return equal;
  }

 private:
  /// As `reserve` for a new list, but without compiling `relocate`.
  T* first_memory(std::size_t count) {
    grow(count, sizeof(T), nullptr);
    return static_cast<T*>(items_);
  }

  TINYTENSOR_COLD static void relocate(void* to, void* from, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      new (static_cast<T*>(to) + i) T(static_cast<T&&>(static_cast<T*>(from)[i]));
      static_cast<T*>(from)[i].~T();
    }
  }
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/core/list.ipp"
#endif
