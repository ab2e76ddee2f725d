// Padding and cropping the last dimensions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/one_op.hpp"

namespace tinytensor {

/// The options of `pad`.
struct PadOptions {
  /// "constant", "reflect", "replicate" or "circular".
  std::string mode = "constant";
  /// What "constant" fills with. The other modes need it left at 0.
  double value = 0;
};

namespace detail {

/// What is added to each end of one dimension.
struct Margins {
  int dim;
  Index before;
  Index after;
};

struct Pad {
  static constexpr OpType type = OpType::pad;
  std::vector<Index> amounts;
  PadOptions options;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] bool is_constant() const { return options.mode == "constant"; }
  /// The number of dimensions that are padded.
  [[nodiscard]] std::size_t padded_dims() const { return amounts.size() / 2; }
  /// Those of the dimension that is `i` before the last.
  [[nodiscard]] Margins margins(const Shape& shape, std::size_t i) const;
  void check_input(const Shape& shape) const;
  /// For each padded position, the position in the input that it repeats.
  [[nodiscard]] Tensor<Index> sources(const Shape& shape, Margins m, Device device) const;
  template <class T>
  [[nodiscard]] Tensor<T> with_constant(const Tensor<T>& x) const;
};

}  // namespace detail

/// Pads the last dimension by the first two `amounts`, before and after, the one before it by the
/// next two, and so on. A negative amount crops.
template <Operand X>
X pad(const X& input, const std::vector<std::int64_t>& amounts, const PadOptions& options = {}) {
  // The names are PyTorch's, whose autocast does not list the reflection of volumes.
  const char* const op = options.mode == "replicate"                       ? "replication_pad"
                         : options.mode == "reflect" && amounts.size() < 6 ? "reflection_pad"
                                                                           : "pad";
  return detail::apply(detail::Pad{amounts, options}, detail::autocast_input(op, input));
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/pad.ipp"
#endif
