// Turns the element-wise nodes that follow a tensor into the stages of one kernel.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "tinytensor/backend/inference.hpp"
#include "tinytensor/onnx/layers.hpp"
#include "tinytensor/onnx/run.hpp"

namespace tinytensor::detail::onnx {

/// The tensor is seen as a matrix, whose columns are the dimension that is innermost in memory.
/// Operands are read at each run, so nothing here can go stale.
template <class T>
class Chain {
 public:
  using Kind = kernel::StageKind;

  /// `order` lists the dimensions from the outermost in memory to the innermost.
  Chain(Run<T>& run, const Shape& shape, const Shape& order)
      : run_(run), shape_(shape), order_(order) {}

  /// The nodes that the stages stand for.
  std::vector<const Wiring::Step*> steps;

  [[nodiscard]] Span<const kernel::Stage<T>> stages() const {
    return {stages_.data(), stages_.size()};
  }
  [[nodiscard]] Index columns() const { return shape_[order_[-1]]; }

  /// Uninitialised room for the result. See core/storage.hpp for `own_order`.
  [[nodiscard]] RawTensor allocate(bool own_order) const {
    RawTensor out = run_.spare.allocate(dtype_of<T>, shape_, strides_in_order(shape_, order_));
    if (own_order && !out.is_contiguous()) out.storage->set_own_order();
    return out;
  }

  /// Appends patterns for as long as each is the only reader of the last result.
  void extend(const Patterns& patterns) {
    for (bool grew = true; grew;) {
      const std::size_t slot = steps.back()->outputs[0];
      grew = false;
      for (const Pattern* next : patterns.reading[slot]) {
        grew = grew || (run_.readers[slot] == next->reads(slot) && append(*next));
      }
    }
  }

  /// Returns false, and changes nothing, if the pattern cannot be a stage here.
  bool append(const Pattern& pattern) {
    if (!run_.allows(pattern, shape_.rank()) || !add_stage(pattern)) return false;
    steps.insert(steps.end(), pattern.steps.begin(), pattern.steps.end());
    return true;
  }

  /// The same for a stage with an operand, which may be null. It must have a whole row for each
  /// row, or for each run of rows such as an image's pixels, or be one number.
  bool add_operand(Kind kind, const RawTensor* operand) {
    if (operand == nullptr || operand->shape.rank() > shape_.rank()) return false;
    Shape sizes = joined(filled(shape_.rank() - operand->shape.rank(), 1), operand->shape);
    Index repeat = 1;
    for (const Index d : part(order_, 0, order_.rank() - 1)) {
      if (sizes[d] != 1 && (sizes[d] != shape_[d] || repeat > 1)) return false;
      if (sizes[d] == 1) repeat *= shape_[d];
    }
    if (sizes[order_[-1]] != columns() && operand->numel() != 1) return false;
    sizes[order_[-1]] = columns();
    const RawTensor rows =
        operand->view(sizes, broadcast_strides(operand->shape, operand->strides, sizes));
    const Shape strides = strides_in_order(sizes, order_);
    const bool dense = same_layout(sizes, rows.strides, strides);
    return add({kind, hold(dense ? rows : copy_with_strides(rows, strides)), nullptr, repeat});
  }

 private:
  static constexpr T infinity = std::numeric_limits<T>::infinity();

  bool add(const kernel::Stage<T>& stage) {
    stages_.push_back(stage);
    return true;
  }
  bool add(Kind kind, double a = 0, double b = 0) {
    return add({kind, nullptr, nullptr, 1, static_cast<T>(a), static_cast<T>(b)});
  }
  const T* hold(const RawTensor& operand) {
    return static_cast<const T*>(operands_.emplace_back(operand).data());
  }

  bool add_stage(const Pattern& pattern) {
    const Call<T> first = run_.call(*pattern.steps[0]);
    const RawTensor* const operand = run_.real(pattern.slot(Letter::a));
    const auto add_ramp = [&](Kind kind) {
      return add(kind, first.number("alpha", 0.2), first.number("beta", 0.5));
    };
    switch (pattern.meaning) {
      case Meaning::add:
        return add_operand(Kind::add, operand);
      case Meaning::multiply:
        return add_operand(Kind::multiply, operand);
      case Meaning::prelu:
        return add_operand(Kind::leaky, operand);
      case Meaning::leaky_relu:
        return add_operand(Kind::leaky, &raw(full<T>({}, first.number("alpha", 0.01))));
      case Meaning::batch_norm:
        return add_batch_norm(pattern, first);
      case Meaning::relu:
        return add(Kind::clamp, 0, infinity);
      case Meaning::clip:
        return add_clip(*pattern.steps[0], first);
      case Meaning::hard_sigmoid:
        return add_ramp(Kind::hard_sigmoid);
      case Meaning::gated_by_hard_sigmoid:
        return add_ramp(Kind::hard_swish);
      case Meaning::hard_swish:
        return add(Kind::hard_swish, 1.0 / 6, 0.5);
      case Meaning::sigmoid:
        return add(Kind::sigmoid);
      case Meaning::silu:
        return add(Kind::silu);
      case Meaning::gelu:
        return add(Kind::gelu);
      case Meaning::tanh_gelu:
        return add(Kind::tanh_gelu);
      case Meaning::gelu_node:
        return add(first.choice("approximate", {"none", "tanh"}) == "tanh" ? Kind::tanh_gelu
                                                                           : Kind::gelu);
      default:
        return false;
    }
  }

  bool add_clip(const Wiring::Step& step, const Call<T>& call) {
    const auto bound = [&](std::string_view name, std::size_t input, T open) -> std::optional<T> {
      if (input < step.inputs.size() && step.inputs[input] != Wiring::none) {
        return run_.number(step.inputs[input], 0);
      }
      return static_cast<T>(call.number(name, open));
    };
    const std::optional<T> low = bound("min", 1, -infinity);
    const std::optional<T> high = bound("max", 2, infinity);
    return low && high && *low <= *high && add(Kind::clamp, *low, *high);
  }

  bool add_batch_norm(const Pattern& pattern, const Call<T>& call) {
    if (order_[-1] != 1 || call.flag("training_mode")) return false;
    const Index count = columns();
    std::vector<const T*> given;
    for (const Letter letter : {Letter::a, Letter::b, Letter::c, Letter::d}) {
      const RawTensor* const vector = run_.real(pattern.slot(letter));
      if (vector == nullptr || vector->shape != Shape{count}) return false;
      given.push_back(hold(contiguous(*vector)));
    }
    const RawTensor both = RawTensor::allocate(dtype_of<T>, {2, count}, Device::cpu());
    T* const scale = static_cast<T*>(both.mutable_data());
    T* const shift = scale + count;
    const auto eps = static_cast<T>(epsilon(call));
    for (Index c = 0; c < count; ++c) {
      scale[c] = given[0][c] / std::sqrt(given[3][c] + eps);
      shift[c] = given[1][c] - given[2][c] * scale[c];
      // Far from zero, the mean must be taken off first, or the two terms would cancel.
      if (!(std::abs(given[2][c] * scale[c]) <= 16 * std::abs(given[0][c]))) return false;
    }
    return add({Kind::affine, hold(both), shift, shape_.numel() / count});
  }

  Run<T>& run_;
  Shape shape_;
  Shape order_;
  std::vector<kernel::Stage<T>> stages_;
  std::vector<RawTensor> operands_;
};

}  // namespace tinytensor::detail::onnx
