// Decides how far each input of a custom op can be varied and still be valid for its kernel.
//
// A float tensor may hold positions, a mask or packed integers. Random values in their place would
// fail a correct kernel, or make it read out of bounds. So where the evidence is unclear, an input
// is kept, or changed only in a way that is valid under every reading.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/custom_node.hpp"
#include "tinytensor/custom/probes/meaning.hpp"
#include "tinytensor/custom/probes/patterns.hpp"

namespace tinytensor::detail::probing {

enum class Role : std::uint8_t {
  /// Ordinary numbers: any value in its domain will do.
  data,
  /// Integers, masks and tables: always as recorded.
  kept,
  /// Only multiplied by a positive number: a symmetric or triangular matrix.
  scalable,
  /// Rows that add up to 1, and still do after a change.
  distribution,
  /// A constant such as an epsilon, or ones that may be a gain or a mask. One probe nudges it.
  setting,
};

/// One distinct input of a call.
struct Input {
  const Node* node;
  /// Where it stands among the operands; the same Variable may be passed twice.
  List<std::size_t> operands;
  /// Empty for bool.
  Values recorded;
  Survey survey;
  Role role = Role::kept;
  Domain domain{};
  bool is_updated = false;

  [[nodiscard]] bool is_whole() const { return survey.whole == recorded.size(); }
  [[nodiscard]] bool is_floating_constant() const {
    return is_floating(node->value.dtype) && !node->requires_grad();
  }

  /// Elements that no probe changes: what is masked out, and the gaps in a constant.
  [[nodiscard]] bool is_pinned(double x) const {
    // The unused part of a cache must not stay zero, or a kernel that clears it would pass.
    if (x == 0) return !is_updated && !node->requires_grad() && survey.levels > 1;
    return !std::isfinite(x) || x == survey.masked;
  }

  /// The valid values that are nearest to `wanted`.
  [[nodiscard]] Values valid(Values wanted) const {
    for (Index i = 0; i < wanted.size(); ++i) {
      wanted[i] = is_pinned(recorded[i]) ? recorded[i] : domain.nearest(wanted[i]);
    }
    return wanted;
  }
};

/// The significant bits of the numbers that a kernel of this precision takes without rounding.
constexpr int bits_of(Precision precision, DType dtype) {
  const int own = info_of(dtype).digits;
  if (precision == Precision::full) return own;
  return std::min(own, precision == Precision::bfloat16 ? 8 : 11);
}

/// A call of a custom op, and what is known of it.
class Call {
 public:
  explicit Call(const CustomNode& called)
      : node(called),
        declared(called.implied()),
        meaning(declared.name, declared.torch, declared.preamble) {
    for (const Edge& edge : node.inputs) add_operand(*edge.node);
    for (Input& input : inputs) {
      if (!is_floating(input.node->value.dtype) || input.recorded.size() == 0) continue;
      input.domain = domain_of(input);
      input.role = role_of(input);
    }
    if (count(Role::data) == 0) find_data();
  }

  [[nodiscard]] std::size_t count(Role role) const {
    std::size_t found = 0;
    for (const Input& input : inputs) found += input.role == role ? 1 : 0;
    return found;
  }

  /// The place of the input that the op mainly works on, if it has any data.
  [[nodiscard]] std::size_t main_input() const {
    for (const Index least : {2, 1}) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].role == Role::data && inputs[i].recorded.size() >= least) return i;
      }
    }
    return 0;
  }

  [[nodiscard]] bool precedes(const Input& input, Phrases phrases) const {
    for (const std::size_t operand : input.operands) {
      if (meaning.precedes(operand, phrases)) return true;
    }
    return false;
  }

  [[nodiscard]] bool follows(const Input& input, Phrases phrases) const {
    for (const std::size_t operand : input.operands) {
      if (meaning.follows(operand, phrases)) return true;
    }
    return false;
  }

  [[nodiscard]] bool is_cast_to_integers(const Input& input) const {
    return follows(input,
                   {".long(", ".int(", ".short(", ".char(", ".byte(", ".bool(", ".to(torch.long",
                    ".to(torch.int", ".to(torch.uint", ".to(torch.bool", ".view(torch."});
  }

  const CustomNode& node;
  const Declaration declared;
  const Meaning meaning;
  List<Input> inputs;
  /// Which of `inputs` each operand is.
  List<std::size_t> places;

 private:
  void add_operand(const Node& operand) {
    std::size_t place = 0;
    while (place < inputs.size() && inputs[place].node != &operand) ++place;
    if (place == inputs.size()) {
      Values values = operand.value.dtype == DType::boolean ? Values() : Values::of(operand.value);
      const Survey survey(values);
      inputs.push_back({&operand, {}, std::move(values), survey});
    }
    inputs[place].is_updated = declared.updates.contains(places.size());
    inputs[place].operands.push_back(places.size());
    places.push_back(place);
  }

  [[nodiscard]] Domain domain_of(const Input& input) const {
    const Survey& survey = input.survey;
    Domain domain{.bits = bits_of(declared.precision, input.node->value.dtype)};
    // Values that are exact in a narrow format may well be stored in it.
    if (survey.bits <= 11) domain.bits = std::min(domain.bits, survey.bits <= 8 ? 8 : 11);
    for (const std::size_t operand : input.operands) {
      domain.low = std::max(domain.low, range_of(declared, operand).low);
      domain.high = std::max(domain.low, std::min(domain.high, range_of(declared, operand).high));
    }
    if (survey.least >= 0 && domain.high > 0) {
      domain.low = std::max(domain.low, 0.0);
      // A norm takes a zero row, whatever the batch happens to hold.
      domain.allows_zero = survey.zeros > 0 || (meaning.has_norm() && &input == inputs.data() &&
                                                !meaning.has({"log"}) && input.recorded.rows() > 1);
      const bool fractions = survey.most > std::max(domain.low, 0.0) && survey.most <= 1;
      if (fractions && (meaning.has_recurrence() || meaning.has({"binary", "logit"}))) {
        domain.high = std::min(domain.high, survey.most);
      }
    } else if (survey.most <= 0 && domain.low < 0) {
      domain.high = std::min(domain.high, 0.0);
      domain.allows_zero = survey.zeros > 0;
      // The logarithm of a decay: a kernel that works in chunks divides by the product of many.
      if (survey.least < domain.high && meaning.has_recurrence() && meaning.has({"exp"})) {
        domain.low = std::max(domain.low, survey.least);
      }
    }
    domain.round_ends();
    return domain;
  }

  [[nodiscard]] Role role_of(const Input& input) const {
    const Values& values = input.recorded;
    const Survey& survey = input.survey;
    if (!input.node->requires_grad()) {
      if (is_cast_to_integers(input)) return Role::kept;
      // A new cache of zeros, or a running variance of ones, is no mask and no table.
      const bool is_state = input.is_updated && values.size() > 1 && !is_read_as_whole(input);
      if (is_state && (survey.levels == 1 || !input.is_whole())) return Role::data;
      if (is_table(input)) return Role::kept;
      if (input.is_whole()) return role_of_whole_numbers(input);
      if (values.size() == 1) return Role::setting;
      const bool mask = survey.levels == 2 && (survey.zeros > 0 || survey.masked != 0);
      const bool partly_integers = 4 * (survey.whole - survey.zeros) >= values.size();
      const bool codes = survey.bits <= 4 && survey.levels > 1;
      if (mask || survey.least > survey.most) return Role::kept;
      if (values.size() >= 16 && (partly_integers || codes)) return Role::kept;
    }
    if (survey.levels > 1 && is_distribution(values, survey)) return Role::distribution;
    return is_special_matrix(values, survey) ? Role::scalable : Role::data;
  }

  [[nodiscard]] bool is_table(const Input& input) const {
    const bool varied = input.survey.levels > 1;
    // Ones and zeros are the cosines and sines of position 0, or else a gain and a bias.
    if (!varied && !meaning.has_rotation()) return false;
    for (const Input& other : inputs) {
      if (&other == &input || !other.is_floating_constant()) continue;
      if (are_cosines_and_sines(input.recorded, other.recorded)) return true;
    }
    return varied && (holds_cosines_and_sines(input.recorded, input.survey) ||
                      (&input != inputs.data() &&
                       (is_sorted_list(input.recorded) || has_copies(input.recorded))));
  }

  /// Whether the expression compares the input, takes it apart or makes a Python number of it.
  [[nodiscard]] bool is_read_as_whole(const Input& input) const {
    return follows(input, {"==", "!=", "<", ">", "%", "//", "&", ".item(", ".tolist(", ".eq(",
                           ".ne(", ".gt(", ".lt(", ".floor("}) ||
           precedes(input, {"int(", "==", "!=", "<", ">", "<=", ">=", "1-", "1.0-"});
  }

  /// Whether it has one number for each feature of the result or of the first input.
  [[nodiscard]] bool is_per_feature(const Input& input) const {
    const Index size = input.recorded.size();
    const bool channels = meaning.has({"batch", "group", "instance", "conv1d", "conv2d"});
    for (const Shape& shape : {node.value.shape, inputs[0].node->value.shape}) {
      if (size < 2 || input.recorded.rows() != 1 || shape.empty()) continue;
      if (size == shape[-1] || (channels && shape.rank() > 1 && size == shape[1])) return true;
    }
    return false;
  }

  [[nodiscard]] Role role_of_whole_numbers(const Input& input) const {
    const Survey& survey = input.survey;
    if (is_read_as_whole(input) || survey.masked != 0) return Role::kept;
    const bool zeros = survey.zeros == input.recorded.size();
    const bool may_be_positions = meaning.has_rotation() && (zeros || survey.levels > 1);
    const bool may_be_mask = meaning.hints({"mask", "masked"}) || meaning.has_softmax();
    const bool zero_point = precedes(input, {"-"}) && has_other_integers(input);
    if (may_be_positions || zero_point) return Role::kept;

    if (is_per_feature(input) && (survey.levels == 1 || survey.zeros == 0)) {
      const bool gain = meaning.has_norm() || meaning.hints({"gain", "affine", "gamma"});
      const bool bias = zeros && (precedes(input, {"+"}) || meaning.has({"linear"}));
      if ((gain || bias) && !may_be_mask && (survey.levels == 1 || !meaning.has_integers())) {
        return Role::data;
      }
    }
    if (survey.levels > 1) return Role::kept;
    if (zeros) return may_be_mask || meaning.has_integers() ? Role::kept : Role::data;
    return input.recorded.size() == 1 && meaning.has_integers() ? Role::kept : Role::setting;
  }

  [[nodiscard]] bool has_other_integers(const Input& input) const {
    for (const Input& other : inputs) {
      if (&other != &input && !other.node->requires_grad() && other.is_whole()) return true;
    }
    return false;
  }

  /// With nothing else to work on, the first input is data that happens to look like a constant,
  /// as `arange(6)` does, unless there is a sign that it must be whole.
  void find_data() {
    Input& first = inputs[0];
    if (!first.is_floating_constant() || first.recorded.size() == 0) return;
    if (first.role != Role::kept && first.role != Role::setting) return;
    const bool mask = first.survey.levels == 2 && first.survey.zeros > 0;
    const bool must_be_whole = is_read_as_whole(first) || meaning.has_integers() ||
                               (meaning.has_rotation() && first.survey.least >= 0);
    if (mask || is_cast_to_integers(first) || (first.is_whole() && must_be_whole)) return;
    if (first.role == Role::setting || first.is_whole()) first.role = Role::data;
  }
};

}  // namespace tinytensor::detail::probing
