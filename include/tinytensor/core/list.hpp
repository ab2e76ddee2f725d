// A growing array for the library's own bookkeeping.
//
// Each element type costs some sixty functions to instantiate in a std::vector, and a small program
// meets twenty such types here: that was much of its compile time. Users never see a List.
#pragma once

#include <cstddef>
#include <new>
#include <utility>

#include "tinytensor/core/small_blocks.hpp"

namespace tinytensor::detail {

/// Has the meanings of `std::vector`. Moving an element, or making an empty one, must not throw.
template <class T>
class List {
 public:
  using value_type = T;

  List() = default;
  TINYTENSOR_NOINLINE explicit List(std::size_t count) : items_(room_for(count)), capacity_(count) {
    for (; size_ < count; ++size_) new (items_ + size_) T();
  }
  TINYTENSOR_NOINLINE List(const List& other) : List() {
    reserve(other.size_);
    for (; size_ < other.size_; ++size_) new (items_ + size_) T(other.items_[size_]);
  }
  List(List&& other) noexcept { swap(other); }
  List& operator=(List other) noexcept {
    swap(other);
    return *this;
  }
  TINYTENSOR_NOINLINE ~List() {
    clear();
    give_back();
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* data() { return items_; }
  [[nodiscard]] const T* data() const { return items_; }
  [[nodiscard]] T* begin() { return items_; }
  [[nodiscard]] const T* begin() const { return items_; }
  [[nodiscard]] T* end() { return items_ + size_; }
  [[nodiscard]] const T* end() const { return items_ + size_; }
  [[nodiscard]] T& back() { return items_[size_ - 1]; }
  T& operator[](std::size_t index) { return items_[index]; }
  const T& operator[](std::size_t index) const { return items_[index]; }

  TINYTENSOR_NOINLINE void push_back(T item) {
    if (size_ == capacity_) reserve(2 * capacity_ + 8);
    new (items_ + size_++) T(static_cast<T&&>(item));
  }

  void pop_back() { items_[--size_].~T(); }

  void clear() {
    while (size_ > 0) items_[--size_].~T();
  }

  TINYTENSOR_NOINLINE void resize(std::size_t count) {
    reserve(count);
    while (size_ > count) items_[--size_].~T();
    for (T *item = end(), *last = items_ + count; item != last; ++item) new (item) T();
    size_ = count;
  }

  TINYTENSOR_NOINLINE void reserve(std::size_t count) {
    if (count <= capacity_) return;
    T* const larger = room_for(count);
    for (std::size_t i = 0; i < size_; ++i) {
      new (larger + i) T(static_cast<T&&>(items_[i]));
      items_[i].~T();
    }
    give_back();
    items_ = larger;
    capacity_ = count;
  }

  void swap(List& other) noexcept {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): an element may well be a pointer.
  static std::size_t bytes_for(std::size_t count) { return count * sizeof(T); }

  static T* room_for(std::size_t count) {
    return count == 0 ? nullptr : static_cast<T*>(new_block(bytes_for(count)));
  }

  void give_back() {
    if (items_ != nullptr) SmallBlocks::give_back(items_, bytes_for(capacity_));
  }

  T* items_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace tinytensor::detail
