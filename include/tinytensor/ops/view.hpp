// Ops that show the same elements under another shape.
#pragma once

#include <string>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {
namespace detail {

/// The rule of every op that keeps the elements in their order.
struct ReshapesBack {
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  static void backward(Backward<T>& op);
};

struct Reshape : ReshapesBack {
  static constexpr OpType type = OpType::reshape;
  static constexpr OpTraits traits{.moves_data = true};
  Shape wanted;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
};

struct Flatten : ReshapesBack {
  static constexpr OpType type = OpType::flatten;
  static constexpr OpTraits traits{.moves_data = true};
  Index start_dim;
  Index end_dim;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
};

struct Squeeze : ReshapesBack {
  static constexpr OpType type = OpType::squeeze;
  static constexpr OpTraits traits{.moves_data = true};
  bool everywhere;
  Shape dims;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
};

struct Unsqueeze : ReshapesBack {
  static constexpr OpType type = OpType::unsqueeze;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
};

struct Transpose {
  static constexpr OpType type = OpType::transpose;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim0;
  Index dim1;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct Permute {
  static constexpr OpType type = OpType::permute;
  static constexpr OpTraits traits{.moves_data = true};
  Shape dims;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct Expand {
  static constexpr OpType type = OpType::expand;
  static constexpr OpTraits traits{.sums = Sums::when_broadcast, .moves_data = true};
  Shape wanted;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  static void backward(Backward<T>& op);
};

struct Repeat {
  static constexpr OpType type = OpType::repeat;
  static constexpr OpTraits traits{.sums = Sums::when_broadcast, .moves_data = true};
  Shape counts;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] Shape padded(const Shape& shape) const;
};

}  // namespace detail

/// The same elements in row-major order under `shape`, of which one size may be -1.
template <Operand X>
X reshape(const X& input, const Shape& shape) {
  return detail::apply(detail::Reshape{{}, shape}, input);
}

/// `reshape`, through which no write is ever lost. Where the strides allow no view, as after a
/// convolution, it gives a copy. Writing to that throws while the input is still held, and reading
/// it throws once the input was written to.
template <Operand X>
X view(const X& input, const Shape& shape) {
  X result = reshape(input, shape);
  const detail::Storage& source = *detail::AnyOperand(input).value().storage;
  detail::Storage& viewed = *detail::AnyOperand(result).value().storage;
  if (&viewed != &source) viewed.stand_in_for(source);
  return result;
}

/// Merges dimensions `start_dim` to `end_dim` into one.
template <Operand X>
X flatten(const X& input, Integer start_dim = 0, Integer end_dim = -1) {
  return detail::apply(detail::Flatten{{}, start_dim, end_dim}, input);
}

/// Drops every dimension of size 1.
template <Operand X>
X squeeze(const X& input) {
  return detail::apply(detail::Squeeze{{}, true, {}}, input);
}

/// Drops those of `dims` that have size 1.
template <Operand X>
X squeeze(const X& input, const Dims& dims) {
  return detail::apply(detail::Squeeze{{}, false, dims}, input);
}

/// This could mean every dimension or none. For every one, write `squeeze(input)`.
void squeeze(const Operand auto& input, EmptyBraces dims) = delete;

/// Inserts a dimension of size 1.
template <Operand X>
X unsqueeze(const X& input, Integer dim) {
  return detail::apply(detail::Unsqueeze{{}, dim}, input);
}

/// A view with two dimensions swapped.
template <Operand X>
X transpose(const X& input, Integer dim0, Integer dim1) {
  return detail::apply(detail::Transpose{dim0, dim1}, input);
}

/// A view whose dimension `i` is the input's `dims[i]`.
template <Operand X>
X permute(const X& input, const Shape& dims) {
  return detail::apply(detail::Permute{dims}, input);
}

/// A broadcast view; a size of -1 keeps the input's.
template <Operand X>
X expand(const X& input, const Shape& shape) {
  return detail::apply(detail::Expand{shape}, input);
}

/// A copy tiled `counts[i]` times along dimension `i`.
template <Operand X>
X repeat(const X& input, const Shape& counts) {
  return detail::apply(detail::Repeat{counts}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/view.ipp"
#endif
