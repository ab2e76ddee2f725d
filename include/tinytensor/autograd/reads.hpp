// How an op says what its backward rule reads, so that the graph can free everything else.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail {

/// Which of an op's first operands were left out, such as a bias. A node has edges only for the
/// others.
struct OmittedOperands {
  static constexpr std::size_t limit = 32;
  std::uint32_t bits = 0;

  [[nodiscard]] bool contains(std::size_t operand) const {
    return operand < limit && ((bits >> operand) & 1U) != 0;
  }
  [[nodiscard]] std::size_t edge_of(std::size_t operand) const {
    // std::popcount would be a call, in a build for any x86.
    std::size_t edge = operand;
    for (std::uint32_t rest = bits; rest != 0 && operand > 0; rest >>= 1U, --operand) {
      edge -= rest & 1U;
    }
    return edge;
  }
};

/// An op's `reads` gets one of these after `forward`, and makes the calls that its `backward` will
/// make for a first derivative. A product, for example:
///
///     static void reads(Reads& op) {
///       if (op.needs(0)) op.input(1);
///       if (op.needs(1)) op.input(0);
///     }
///
/// A rule may still read an input or a result that is not listed. That value is then computed
/// again, which suits what only a second derivative reads.
class Reads {
 public:
  /// With `keep_saved` false, whatever is passed to `saved` is freed.
  Reads(Span<Edge> edges, OmittedOperands omitted, bool keep_saved)
      : edges_(edges), omitted_(omitted), keep_saved_(keep_saved) {}

  /// The number of operands that are present.
  [[nodiscard]] std::size_t count() const { return edges_.size(); }
  [[nodiscard]] bool has(std::size_t operand) const { return !omitted_.contains(operand); }
  /// Whether the operand is present and needs a gradient.
  [[nodiscard]] bool needs(std::size_t operand) const {
    return has(operand) && edges_[omitted_.edge_of(operand)].needed_gradient;
  }

  /// The rule reads this operand's elements. One that was left out is ignored.
  void input(std::size_t operand) {
    if (has(operand)) edges_[omitted_.edge_of(operand)].read = true;
  }
  /// The rule reads the elements of every operand.
  void all_inputs() {
    for (Edge& edge : edges_) edge.read = true;
  }
  /// The rule reads the elements of the op's result.
  void output() { reads_output_ = true; }

  /// The rule reads these Tensors, which `forward` left in the op's struct. They are freed if no
  /// gradient is needed. Under `checkpoint` they are freed too, and `forward` runs on a copy of the
  /// struct to get them back. List them whatever `needs` says. Never list an effect.
  template <class... Tensors>
  void saved(Tensors&... tensors) {
    has_saved_ = true;
    if (!keep_saved_) ((tensors = Tensors()), ...);
  }

  /// If the rule reads the result, it is to be computed again from the operands.
  void inputs_in_place_of_output() {
    if (reads_output_) all_inputs();
    reads_output_ = false;
  }

  [[nodiscard]] bool reads_output() const { return reads_output_; }
  [[nodiscard]] bool has_saved() const { return has_saved_; }

 private:
  Span<Edge> edges_;
  OmittedOperands omitted_;
  bool keep_saved_;
  bool reads_output_ = false;
  bool has_saved_ = false;
};

}  // namespace tinytensor::detail
