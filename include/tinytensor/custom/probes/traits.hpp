// What kind of op a call is, as far as the choice of its probes goes.
#pragma once

#include <cstddef>

#include "tinytensor/custom/probes/inputs.hpp"

namespace tinytensor::detail::probing {

class CallWithTraits : public Call {
 public:
  using Call::Call;

  const std::size_t main = main_input();

  [[nodiscard]] bool is_half() const {
    return declared.precision == Precision::half || declared.accumulator == Precision::half;
  }

  /// Whether the kernel rounds far more coarsely than float does.
  [[nodiscard]] bool is_rough() const {
    return declared.precision != Precision::full || declared.accumulator != Precision::full ||
           !declared.quantised.empty();
  }

  [[nodiscard]] bool is_attention() const {
    return meaning.has_product() && meaning.has({"softmax", "attention", "exp"}) &&
           meaning.has_softmax() && !meaning.has({"entropy", "nll"}) && !meaning.has_ranking() &&
           !is_under_softmax(inputs[main]);
  }

  [[nodiscard]] bool is_under_softmax(const Input& input) const {
    return follows(input, {".softmax(", ".log_softmax(", ".logsumexp("}) ||
           (precedes(input, {"softmax(", "logsumexp(", "cross_entropy("}) &&
            follows(input, {",", ")"}));
  }

  /// Whether the special values go into this input. A gain or a bias keeps ordinary ones.
  [[nodiscard]] bool is_subject(std::size_t i) const {
    return inputs[i].role == Role::data && (i == main || inputs[i].recorded.rows() > 1);
  }

  /// Whether this input keeps its recorded size. With weights of 1, a few products in a row
  /// overflow half, and a softmax after them hangs on how single scores were rounded.
  [[nodiscard]] bool is_weight(std::size_t i) const {
    const bool delicate = is_half() || (is_rough() && meaning.has_softmax());
    return delicate && meaning.has_product() && !is_attention() && i != main;
  }

  /// Whether the input goes into a softmax as it is.
  [[nodiscard]] bool is_scores(std::size_t i) const {
    const Input& input = inputs[i];
    return meaning.has_softmax() && input.role == Role::data &&
           (is_under_softmax(input) ||
            (i == main && !meaning.has_product() && !meaning.has_norm()));
  }

  /// Whether the input is a mask or a bias that is added to the scores of a softmax.
  [[nodiscard]] bool is_added(const Input& input) const {
    if (!meaning.has_softmax() || !is_floating(input.node->value.dtype)) return false;
    if (input.is_updated) return false;
    if (input.survey.masked != 0 && input.survey.most == 0) return true;
    const bool zeros = input.is_floating_constant() && input.survey.zeros == input.recorded.size();
    if (input.role != Role::data && !zeros) return false;
    return has_a_value_for_each_key(input) || precedes(input, {"attn_mask="}) ||
           (precedes(input, {"+"}) && follows(input, {",", ").softmax("}));
  }

  /// A sum of like terms stops growing in a narrow accumulator, at a point that hangs on its order.
  [[nodiscard]] bool takes_like_terms() const { return declared.accumulator == Precision::full; }

  /// Whether it only adds and multiplies, and no input had both signs. Terms that never cancel make
  /// a sum too large to judge to the term, and such a kernel has no reason to mind the other sign.
  [[nodiscard]] bool is_plain_sum_of_one_sign() const {
    for (const Input& input : inputs) {
      if (input.role == Role::data && input.domain.low < 0 && input.domain.high > 0) return false;
    }
    const bool more = meaning.has_softmax() || meaning.has_norm() || meaning.has_recurrence() ||
                      meaning.has_integers() || meaning.contains({"/", "**"}) ||
                      meaning.has({"log", "log1p", "log2", "exp", "pow", "div", "max", "amax"});
    return (meaning.has_product() || meaning.has({"sum", "mean"})) && !more &&
           declared.ranges.empty();
  }

 private:
  /// Whether an input that comes after attention's queries, keys and values has a mask's shape.
  [[nodiscard]] bool has_a_value_for_each_key(const Input& input) const {
    if (!is_attention() || input.operands[0] < 3 || main + 1 == inputs.size()) return false;
    const Shape& keys = inputs[main + 1].recorded.shape();
    return keys.rank() >= 2 && input.recorded.width() == keys[-2] && keys[-2] != keys[-1];
  }
};

}  // namespace tinytensor::detail::probing
