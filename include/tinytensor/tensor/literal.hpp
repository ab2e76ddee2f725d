// `tensor({{1, 2}, {3, 4}})`: a tensor from numbers that are written out.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <vector>

#include "tinytensor/core/arguments.hpp"
#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor {

/// The argument of `tensor`: a number, or a list of such arguments that all have one shape.
template <Element T>
class NestedNumbers {
 public:
  /// From a number. An integer type refuses one that it cannot hold.
  NestedNumbers(Scalar auto number) : values_{detail::as_element<T>("tensor", number)} {}
  /// From braces, whose numbers may differ in type.
  NestedNumbers(std::initializer_list<NestedNumbers> items) { append(items); }
  /// From a list of numbers, or of lists.
  template <class Item>
  NestedNumbers(std::initializer_list<Item> items) {
    append(items);
  }
  /// From a vector of numbers, or of vectors.
  template <class Item>
  NestedNumbers(const std::vector<Item>& items) {
    append(items);
  }

  /// The numbers as a tensor on the CPU.
  [[nodiscard]] Tensor<T> to_tensor() const { return Tensor<T>(shape_, values_); }

 private:
  void append(const auto& items) {
    const auto count = static_cast<std::int64_t>(items.size());
    Shape inner;
    std::size_t done = 0;
    for (const auto& item : items) {
      const NestedNumbers part(item);
      if (done++ == 0) inner = part.shape_;
      detail::check(part.shape_ == inner, "tensor: an item of shape ", part.shape_,
                    " follows one of shape ", inner);
      values_.insert(values_.end(), part.values_.begin(), part.values_.end());
    }
    shape_ = detail::joined({count}, inner);
  }

  Shape shape_;
  std::vector<T> values_;
};

namespace detail {

/// Makes `T` of the numbers, or if that is void, the type that PyTorch gives to a `Number`.
template <class T, class Number>
auto from_numbers(const auto& numbers) {
  using Whole = std::conditional_t<std::same_as<Number, bool>, bool, std::int64_t>;
  using Usual = std::conditional_t<std::integral<Number>, Whole, float>;
  return NestedNumbers<std::conditional_t<std::is_void_v<T>, Usual, T>>(numbers).to_tensor();
}

}  // namespace detail

/// A tensor of these numbers. Unless `T` is given, it is int64 if all are integers, bool if all are
/// bools, and otherwise float. Beyond three levels of braces, give `T` for integers and bools.
template <Element T = float>
Tensor<T> tensor(const std::type_identity_t<NestedNumbers<T>>& numbers) {
  return numbers.to_tensor();
}

template <class T = void, Scalar N>
auto tensor(N number) {
  return detail::from_numbers<T, N>(number);
}

template <class T = void, Scalar N>
auto tensor(const std::vector<N>& numbers) {
  return detail::from_numbers<T, N>(numbers);
}

template <class T = void, Scalar N>
auto tensor(std::initializer_list<N> numbers) {
  return detail::from_numbers<T, N>(numbers);
}

template <class T = void, Scalar N>
auto tensor(std::initializer_list<std::initializer_list<N>> numbers) {
  return detail::from_numbers<T, N>(numbers);
}

template <class T = void, Scalar N>
auto tensor(std::initializer_list<std::initializer_list<std::initializer_list<N>>> numbers) {
  return detail::from_numbers<T, N>(numbers);
}

}  // namespace tinytensor
