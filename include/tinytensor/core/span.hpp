// A view of neighbouring items, for the library's own signatures. Public ones use std::span.
//
// It exists for the sake of header-only programs. To make a std::span, the compiler must prove that
// a pointer is a contiguous iterator, or a List a contiguous range. It does so anew for each
// element type, and each proof takes longer than parsing most of our headers.
#pragma once

#include <cstddef>
#include <type_traits>

namespace tinytensor::detail {

/// Its members mean what those of `std::span` do.
template <class T>
class Span {
 public:
  Span() = default;
  Span(T* first, std::size_t count) : first_(first), count_(count) {}
  template <std::size_t Count>
  Span(T (&items)[Count]) : first_(items), count_(Count) {}
  /// From a List, a `std::vector` or the like.
  template <class Items>
  requires std::is_same_v < const typename std::remove_reference_t<Items>::value_type,
  const T >
      // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): a Span has no value_type
      Span(Items&& items) : first_(items.data()),
  count_(items.size()) {}

  [[nodiscard]] std::size_t size() const { return count_; }
  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] T* data() const { return first_; }
  [[nodiscard]] T* begin() const { return first_; }
  [[nodiscard]] T* end() const { return first_ + count_; }
  T& operator[](std::size_t index) const { return first_[index]; }

 private:
  T* first_ = nullptr;
  std::size_t count_ = 0;
};

}  // namespace tinytensor::detail
