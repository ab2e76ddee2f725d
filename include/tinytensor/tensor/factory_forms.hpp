// Further spellings of the factories: on a device, of another element type, and without braces.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>

#include "tinytensor/tensor/factories.hpp"
#include "tinytensor/tensor/literal.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TINYTENSOR_WITHOUT_BRACES(Kind, name)                        \
  template <Kind T = float, WholeNumber First, WholeNumber... Sizes> \
  Tensor<T> name(First first, Sizes... sizes) {                      \
    return name<T>(Shape{Integer(first), Integer(sizes)...});        \
  }
// NOLINTEND(bugprone-macro-parentheses)

/// The sizes as separate arguments, as in `zeros(2, 3)`.
TINYTENSOR_WITHOUT_BRACES(Element, empty)
TINYTENSOR_WITHOUT_BRACES(Element, zeros)
TINYTENSOR_WITHOUT_BRACES(Element, ones)
TINYTENSOR_WITHOUT_BRACES(Floating, rand)
TINYTENSOR_WITHOUT_BRACES(Floating, randn)

#undef TINYTENSOR_WITHOUT_BRACES

/// `arange` on a device.
template <class T = void>
auto arange(Scalar auto start, Scalar auto end, Scalar auto step, Device device) {
  return arange<T>(start, end, step).to(device);
}

/// The same in steps of 1.
template <class T = void>
auto arange(Scalar auto start, Scalar auto end, Device device) {
  return arange<T>(start, end).to(device);
}

/// The same from 0.
template <class T = void>
auto arange(Scalar auto end, Device device) {
  return arange<T>(end).to(device);
}

/// `rand` on a device. A seed gives the same numbers on each.
template <Floating T = float>
Tensor<T> rand(const Shape& shape, Device device, Generator& generator = default_generator()) {
  return rand<T>(shape, generator).to(device);
}

/// `randn` on a device.
template <Floating T = float>
Tensor<T> randn(const Shape& shape, Device device, Generator& generator = default_generator()) {
  return randn<T>(shape, generator).to(device);
}

/// `randint` on a device.
template <std::same_as<std::int64_t> T = std::int64_t>
Tensor<T> randint(Integer low, Integer high, const Shape& shape, std::same_as<Device> auto device,
                  Generator& generator = default_generator()) {
  return Tensor<T>(randint(low, high, shape, generator)).to(device);
}

/// The same from 0.
template <std::same_as<std::int64_t> T = std::int64_t>
Tensor<T> randint(Integer high, const Shape& shape, Device device,
                  Generator& generator = default_generator()) {
  return randint<T>(0, high, shape, device, generator);
}

/// `randperm` on a device.
template <std::same_as<std::int64_t> T = std::int64_t>
Tensor<T> randperm(Integer count, Device device, Generator& generator = default_generator()) {
  return Tensor<T>(randperm(count, generator)).to(device);
}

/// With a template argument, the `_like` factories give that element type.
template <Element T, OperandNotOf<T> X>
Tensor<T> empty_like(const X& other) {
  return empty<T>(other.shape(), other.device());
}

/// `full_like`, of another element type.
template <Element T, OperandNotOf<T> X>
Tensor<T> full_like(const X& other, Scalar auto value) {
  return full<T>(other.shape(), value, other.device());
}

/// `zeros_like`, of another element type.
template <Element T, OperandNotOf<T> X>
Tensor<T> zeros_like(const X& other) {
  return zeros<T>(other.shape(), other.device());
}

/// `ones_like`, of another element type.
template <Element T, OperandNotOf<T> X>
Tensor<T> ones_like(const X& other) {
  return ones<T>(other.shape(), other.device());
}

/// `rand_like`, of a given element type.
template <Floating T, Operand X>
Tensor<T> rand_like(const X& other, Generator& generator = default_generator()) {
  return rand<T>(other.shape(), other.device(), generator);
}

/// `randn_like`, of a given element type.
template <Floating T, Operand X>
Tensor<T> randn_like(const X& other, Generator& generator = default_generator()) {
  return randn<T>(other.shape(), other.device(), generator);
}

/// These numbers, with the element type and device of `other`.
template <Operand X>
Tensor<ElementOf<X>> new_tensor(const X& other, const NestedNumbers<ElementOf<X>>& numbers) {
  return numbers.to_tensor().to(other.device());
}

/// The limits of a floating-point type: `finfo<float>()`, or `finfo(x)` for that of `x`.
template <Floating T = float>
struct finfo {  // NOLINT(readability-identifier-naming): PyTorch's name
  finfo() = default;
  /// Takes the element type from an operand.
  explicit finfo(const OperandOf<T> auto& /*like*/) {}

  /// The lowest finite number, which is negative.
  T min = std::numeric_limits<T>::lowest();
  /// The highest finite number.
  T max = std::numeric_limits<T>::max();
  /// The distance from 1 to the next number.
  T eps = std::numeric_limits<T>::epsilon();
  /// The smallest positive normal number.
  T tiny = std::numeric_limits<T>::min();
};

template <FloatingOperand X>
finfo(const X&) -> finfo<ElementOf<X>>;

}  // namespace tinytensor
