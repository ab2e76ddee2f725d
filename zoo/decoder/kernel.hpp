// What every kernel of the decoder has in common: how it is described, fed and made a CustomOp.
#pragma once

#include <functional>

#include "craft.hpp"

namespace zoo::decoder {

using Integers = tt::Tensor<Index>;

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream all;
  (all << ... << parts);
  return all.str();
}

/// `index`, if it is one of `count`. A kernel refuses any other, rather than read past a buffer.
inline Index checked(Index index, Index count) {
  if (index < 0 || index >= count) throw std::out_of_range(text("no index ", index, " of ", count));
  return index;
}

/// Draws the batch on which a kernel is recorded.
struct Batch {
  /// The format in which the values are exact.
  Precision format;
  /// Whether the kernel has a backward pass.
  bool trained;

  [[nodiscard]] Tensor constant(const tt::Shape& shape, float scale = 1, float mean = 0) const {
    const Tensor noise = tt::randn(shape);
    return tabulate(shape, [&](Index i) { return held(format, noise.data()[i] * scale + mean); });
  }
  [[nodiscard]] Variable weight(const tt::Shape& shape, float scale = 1, float mean = 0) const {
    return Variable(constant(shape, scale, mean), trained);
  }
  /// The result of a built-in op, which halves so that exact values stay exact.
  [[nodiscard]] Variable activation(const tt::Shape& shape, float scale = 1) const {
    return weight(shape, 2 * scale) * 0.5;
  }
};

/// A kernel's inputs, as it has loaded them into its format.
class Inputs {
 public:
  Inputs(const Craft& craft, const Context& context) : craft_(craft), context_(context) {}

  [[nodiscard]] const float* floats(std::size_t input) const {
    if (!loaded_.contains(input)) loaded_[input] = load(craft_, context_.input(input));
    return loaded_[input].data();
  }
  [[nodiscard]] const Index* integers(std::size_t input) const {
    return context_.input<Index>(input).data();
  }
  [[nodiscard]] tt::Shape shape(std::size_t input) const { return context_.input(input).shape(); }

  static Tensor load(const Craft& craft, const Tensor& tensor) {
    const float* x = tensor.data();
    return tabulate(tensor.shape(), [&](Index i) {
      return craft.has(Bug::bfloat16_inputs) ? held(Precision::bfloat16, x[i]) : craft.narrow(x[i]);
    });
  }

 private:
  const Craft& craft_;
  const Context& context_;
  mutable std::map<std::size_t, Tensor> loaded_;
};

/// A result or a gradient, as a kernel stores it.
inline Tensor stored(const Craft& craft, const Tensor& result) {
  if (!result.defined()) return result;
  const float* y = result.data();
  return tabulate(result.shape(), [&](Index i) {
    switch (craft.bug) {
      case Bug::zeros:
        return 0.0F;
      case Bug::doubled:
        return craft.narrow(2 * y[i]);
      case Bug::three_percent_more:
        return craft.narrow(1.03F * y[i]);
      case Bug::thirty_percent_more:
        return craft.narrow(1.3F * y[i]);
      case Bug::half_result:
        return held(Precision::half, y[i]);
      case Bug::one_wrong_element:
        return craft.narrow(i == result.numel() / 3 ? y[i] + 0.5F : y[i]);
      default:
        return craft.narrow(y[i]);
    }
  });
}

/// One way to say in PyTorch what a kernel means.
struct Spelling {
  std::string word;
  std::string torch;
  std::string preamble{};
};

struct Kernel {
  std::string name;
  std::vector<Spelling> spellings;
  /// Calls the op on a fresh batch.
  std::function<Variable(const Op&, const Batch&)> call;
  std::function<Tensor(const Craft&, const Inputs&)> forward;
  /// Empty for a kernel that is only for inference.
  std::function<Gradients(const Craft&, const Inputs&, const float* grad)> backward{};

  /// The two crafts differ only in their bugs.
  [[nodiscard]] Op op(const Craft& of_forward, const Craft& of_backward) const {
    const Spelling& spelled = spelling(of_forward.spelling);
    Op made{.name = name, .torch = spelled.torch, .preamble = spelled.preamble};
    of_forward.declare(made);
    made.forward = [craft = of_forward, run = forward](Context& context) {
      return stored(craft, run(craft, Inputs(craft, context)));
    };
    if (!backward) return made;
    made.backward = [craft = of_backward, run = backward](const Context& context, Tensor grad) {
      Gradients gradients = run(craft, Inputs(craft, context), Inputs::load(craft, grad).data());
      for (Tensor& gradient : gradients) gradient = stored(craft, gradient);
      return gradients;
    };
    return made;
  }

  [[nodiscard]] const Spelling& spelling(const std::string& word) const {
    for (const Spelling& each : spellings) {
      if (word.empty() || each.word == word) return each;
    }
    throw std::invalid_argument(text(name, " has no spelling \"", word, '"'));
  }
};

/// The kernel that a family's `spellings`, `call`, `forward` and, if `trained`, `backward` make up.
template <class Family>
Kernel kernel(const std::string& name, const Family& family) {
  Kernel made{name, family.spellings(), std::bind_front(&Family::call, family),
              std::bind_front(&Family::forward, family)};
  if constexpr (requires { &Family::backward; }) {
    if (family.trained) made.backward = std::bind_front(&Family::backward, family);
  }
  return made;
}

}  // namespace zoo::decoder
