// How one author writes a kernel: its number format, where it rounds, its sums and its functions.
#pragma once

#include <map>
#include <numbers>
#include <sstream>
#include <stdexcept>

#include "../kernels/recipe.hpp"
#include "bugs.hpp"

namespace zoo::decoder {

using tt::Precision;

inline constexpr float log2_e = std::numbers::log2e_v<float>;

/// `x` with only the first `kept` bits of its fraction.
inline float cut(float x, int kept) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) >> (23 - kept) << (23 - kept));
}

/// `x` as `format` holds it: rounded to nearest, or truncated.
inline float held(Precision format, float x, bool truncate = false) {
  if (format == Precision::full || !std::isfinite(x)) return x;
  if (format == Precision::bfloat16) return truncate ? cut(x, 7) : rounded(Flaw::bfloat16, x);
  if (!truncate) {
    x = rounded(Flaw::half, x);
  } else {
    x = std::abs(x) < 0x1p-14F ? std::trunc(x * 0x1p24F) * 0x1p-24F : cut(x, 10);
  }
  return std::abs(x) > 65504 ? x * infinity : x;
}

/// 2^x from a cubic, with a relative error of about 1e-4.
inline float cubic_exp2(float x) {
  if (std::isnan(x)) return x;
  x = std::clamp(x, -160.0F, 130.0F);
  const float whole = std::floor(x);
  const float rest = x - whole;
  return std::ldexp(1 + rest * (0.69511F + rest * (0.22765F + rest * 0.07707F)),
                    static_cast<int>(whole));
}

/// Without a bug, a kernel is correct whatever its craft, provided that it declares what it does.
struct Craft {
  Bug bug = Bug::none;
  Precision format = Precision::full;
  Precision accumulator = Precision::full;
  Recipe recipe{};
  /// The word that picks the spelling of the kernel's meaning; empty for the first.
  std::string spelling{};

  bool exact = false;        // its inputs arrive exact in the format
  bool eager = false;        // it rounds intermediate values too, as a chain of small kernels does
  bool truncating = false;   // it narrows by cutting bits off
  bool exp2 = false;         // it has no exp, and folds log2(e) into the scale where there is one
  bool cubic_exp = false;    // declared, as are the next five
  bool rough_rsqrt = false;  // 12 bits
  bool rough_tanh = false;   // off by up to 2^-11
  bool rough_sines = false;  // off by up to 2^-13
  bool int8 = false;         // it quantises its first input, in blocks of 32
  bool ranged = false;       // it is only for inputs within `range` of zero
  bool unshifted = false;    // its softmax subtracts no maximum, which needs `ranged`

  static constexpr float range = 12;

  /// From words such as "bfloat16 eager lanes einsum".
  explicit Craft(const std::string& words) {
    const std::map<std::string, bool*> switches{{"exact", &exact},
                                                {"eager", &eager},
                                                {"truncating", &truncating},
                                                {"exp2", &exp2},
                                                {"taylor", &recipe.polynomial_exp},
                                                {"cubic", &cubic_exp},
                                                {"rough_rsqrt", &rough_rsqrt},
                                                {"rough_tanh", &rough_tanh},
                                                {"rough_sines", &rough_sines},
                                                {"int8", &int8},
                                                {"ranged", &ranged},
                                                {"unshifted", &unshifted}};
    const std::map<std::string, Precision> formats{
        {"float", Precision::full}, {"bfloat16", Precision::bfloat16}, {"half", Precision::half}};
    const std::map<std::string, Order> orders{{"descending", Order::descending},
                                              {"lanes", Order::lanes},
                                              {"pairwise", Order::pairwise},
                                              {"compensated", Order::compensated}};
    std::istringstream stream(words);
    for (std::string word; stream >> word;) {
      if (switches.contains(word)) {
        *switches.at(word) = true;
      } else if (formats.contains(word)) {
        format = formats.at(word);
      } else if (orders.contains(word)) {
        recipe.order = orders.at(word);
      } else if (word == "narrow_sums") {
        accumulator = format;
      } else if (spelling.empty()) {
        spelling = word;
      } else {
        throw std::invalid_argument("\"" + words + "\" has a word that is no trait or spelling");
      }
    }
  }

  [[nodiscard]] bool has(Bug planted) const { return bug == planted; }

  /// An input, a result or an operand of a product: these are always in the format.
  [[nodiscard]] float narrow(float x) const { return held(format, x, truncating); }
  /// An intermediate value.
  [[nodiscard]] float step(float x) const { return eager ? narrow(x) : x; }
  /// A running sum.
  [[nodiscard]] float kept(float x) const { return held(sum_format(), x); }

  template <class Term>
  [[nodiscard]] float sum(Index count, const Term& term) const {
    if (sum_format() == Precision::full) return recipe.sum(count, term);
    float total = 0;
    for (Index i = 0; i < count; ++i) total = kept(total + term(i));
    return total;
  }

  [[nodiscard]] float dot(Index count, const float* a, const float* b, Index a_stride = 1,
                          Index b_stride = 1) const {
    return sum(count, [&](Index i) { return a[i * a_stride] * b[i * b_stride]; });
  }

  [[nodiscard]] float exp(float x) const {
    if (cubic_exp) return cubic_exp2(x * log2_e);
    return exp2 ? std::exp2(x * log2_e) : recipe.exp(x);
  }
  [[nodiscard]] float sigmoid(float x) const {
    return has(Bug::overflowing_sigmoid) ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x));
  }
  [[nodiscard]] float rsqrt(float x) const {
    return rough_rsqrt ? cut(1 / std::sqrt(x), 12) : 1 / std::sqrt(x);
  }
  [[nodiscard]] float tanh(float x) const {
    return rough_tanh ? cut(std::tanh(x), 10) : std::tanh(x);
  }
  [[nodiscard]] float sin(float x) const {
    return rough_sines ? cut(std::sin(x), 12) : std::sin(x);
  }
  [[nodiscard]] float cos(float x) const {
    return rough_sines ? cut(std::cos(x), 12) : std::cos(x);
  }

  /// Tells the op what the kernel does on purpose. It never mentions the bug.
  void declare(Op& op) const {
    op.precision = format;
    op.accumulator = accumulator;
    if (int8) op.quantised = {{.input = 0, .bits = 8, .block = 32}};
    if (ranged) op.ranges = {{.low = -range, .high = range}};
    if (cubic_exp) op.approximate.push_back({"exp", 1e-3});
    if (rough_rsqrt) op.approximate.push_back({"rsqrt", 0x1p-12});
    if (rough_tanh) op.approximate.push_back({"tanh", 0x1p-11});
    if (rough_sines) op.approximate.push_back({"sin", 0x1p-13});
    if (rough_sines) op.approximate.push_back({"cos", 0x1p-13});
  }

 private:
  [[nodiscard]] Precision sum_format() const {
    if (has(Bug::bfloat16_sums)) return Precision::bfloat16;
    return has(Bug::half_sums) ? Precision::half : accumulator;
  }
};

}  // namespace zoo::decoder
