// Defines what einsum.hpp declares: the reading of an equation.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/ops/einsum.hpp"
#include "tinytensor/ops/support/dimensions.hpp"

namespace tinytensor::detail {

/// The letters of an ellipsis. It takes the last few, so that ellipses line up from the right.
inline constexpr std::string_view ellipsis_letters = "01234567";
static_assert(ellipsis_letters.size() == max_rank);

TINYTENSOR_DEFINE std::string letters_in(std::string_view letters, std::string_view others) {
  return letters_not_in(letters, letters_not_in(letters, others));
}

TINYTENSOR_DEFINE std::string letters_not_in(std::string_view letters, std::string_view others) {
  std::string found;
  for (const char letter : letters) {
    if (others.find(letter) == std::string_view::npos) found += letter;
  }
  return found;
}

/// The letters of one operand or of the output, with `ellipsis` in the place of "...".
inline std::string spell_out(std::string_view term, std::string_view ellipsis) {
  std::string letters(term);
  const std::size_t dots = letters.find("...");
  if (dots != std::string::npos) letters.erase(dots, 3);
  for (const char c : letters) {
    check((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'), "einsum: \"", term,
          R"(" may hold only letters and one "...")");
  }
  if (dots != std::string::npos) letters.insert(dots, ellipsis);
  return letters;
}

inline std::string letters_of_operand(std::string_view term, std::size_t number,
                                      const AnyOperand& operand) {
  check(operand.defined(), "einsum: operand ", number, " is undefined");
  const std::size_t rank = operand.shape().size();
  const std::size_t named = std::min(spell_out(term, "").size(), rank);
  std::string letters = spell_out(term, ellipsis_letters.substr(max_rank - (rank - named)));
  check(letters.size() == rank, "einsum: \"", term, "\" names ", letters.size(),
        " dimensions, but operand ", number, " is ", operand.shape());
  return letters;
}

/// The ellipsis, and then the letters that appear once, in alphabetical order.
inline std::string implicit_output(const std::string& all_letters) {
  std::string output = letters_in(ellipsis_letters, all_letters);
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    const std::size_t first = all_letters.find(letter);
    if (first != std::string::npos && first == all_letters.rfind(letter)) output += letter;
  }
  return output;
}

/// A letter has one size in each operand. Between operands, a size of 1 broadcasts.
inline void check_letter_sizes(const Equation& equation, const List<AnyOperand>& operands) {
  std::string seen;
  List<Index> sizes;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const std::string& letters = equation.inputs[i];
    const Index* const shape = operands[i].shape().begin();
    for (std::size_t d = 0; d < letters.size(); ++d) {
      const char letter = letters[d];
      check(shape[d] == shape[letters.find(letter)], "einsum: operand ", i, " repeats ", letter,
            ", but those sizes of ", operands[i].shape(), " differ");
      if (shape[d] == 1) continue;
      seen += letter;
      sizes.push_back(shape[d]);
      const Index before = sizes[seen.find(letter)];
      if (before == shape[d]) continue;
      fail("einsum: ", letter < 'A' ? "a dimension of \"...\"" : text(letter), " has size ",
           shape[d], " in operand ", i, ", ", operands[i].shape(), ", but ", before, " before it");
    }
  }
}

TINYTENSOR_DEFINE Equation Equation::parse(std::string_view equation,
                                           const List<AnyOperand>& operands) {
  const std::string whole = letters_not_in(equation, " ");
  const std::size_t arrow = whole.find("->");
  const std::string terms = whole.substr(0, arrow) + ',';
  const std::size_t count = letters_in(terms, ",").size();
  check(count == operands.size(), "einsum: \"", equation, "\" has ", count, " operands, but ",
        operands.size(), " were given");
  Equation parsed;
  for (std::size_t i = 0, start = 0; i < count; ++i) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    parsed.inputs.push_back(letters_of_operand(term, i, operands[i]));
    start += term.size() + 1;
  }
  check_letter_sizes(parsed, operands);
  const std::string all = parsed.letters_from(0);
  parsed.output = arrow == std::string::npos
                      ? implicit_output(all)
                      : spell_out(whole.substr(arrow + 2), letters_in(ellipsis_letters, all));
  for (const char letter : parsed.output) {
    check(all.find(letter) != std::string::npos, "einsum: the output of \"", equation, "\" has ",
          letter, ", which no operand has");
    check(parsed.output.find(letter) == parsed.output.rfind(letter), "einsum: the output of \"",
          equation, "\" has ", letter, " twice");
  }
  return parsed;
}

TINYTENSOR_DEFINE Equation Equation::of_pairs(std::string_view op, const AnyOperand& a,
                                              const AnyOperand& b, const Shape& dims_a,
                                              const Shape& dims_b) {
  check(a.defined() && b.defined(), op, ": an input is undefined");
  check(dims_a.rank() == dims_b.rank(), op, ": the dimensions ", dims_a, " and ", dims_b,
        " must be equally many");
  check(dims_a.empty() || !(a.shape().empty() || b.shape().empty()), op,
        ": an input has no dimension to sum along");
  dimension_bits(op, dims_a, a.shape());
  dimension_bits(op, dims_b, b.shape());
  std::string left("abcdefgh", a.shape().size());
  std::string right("ABCDEFGH", b.shape().size());
  for (int i = 0; i < dims_a.rank(); ++i) {
    const int in_a = wrap_dim(op, dims_a[i], a.shape());
    const int in_b = wrap_dim(op, dims_b[i], b.shape());
    const Index size_a = a.shape()[in_a];
    const Index size_b = b.shape()[in_b];
    check(size_a == size_b || size_a == 1 || size_b == 1, op, ": dimension ", in_a, " of ",
          a.shape(), " and dimension ", in_b, " of ", b.shape(), " differ in size");
    right[static_cast<std::size_t>(in_b)] = left[static_cast<std::size_t>(in_a)];
  }
  return {{left, right}, letters_not_in(left, right) + letters_not_in(right, left)};
}

TINYTENSOR_DEFINE std::string Equation::letters_from(std::size_t first) const {
  std::string letters = output;
  for (std::size_t i = first; i < inputs.size(); ++i) letters += inputs[i];
  return letters;
}

}  // namespace tinytensor::detail
