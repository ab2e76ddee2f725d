// Recognises tensors whose elements depend on each other, so that random values would be invalid.
#pragma once

#include <cmath>

#include "tinytensor/custom/probes/values.hpp"

namespace tinytensor::detail::probing {

/// Additive masks hold -inf, or a number at least this far below zero.
constexpr double masked_from = -1e4;

/// What one pass over the elements tells. All but `levels` and `masked` are of the finite ones.
struct Survey {
  double least = infinity;
  double most = -infinity;
  double mean_square = 0;
  int bits = 0;
  Index zeros = 0;
  Index whole = 0;
  /// The number of distinct values, counted up to 3.
  int levels = 0;
  /// What stands for "masked out" in it, or 0.
  double masked = 0;

  explicit Survey(const Values& values) {
    double second = 0;
    Index times_least = 0;
    for (const double x : values) {
      if (levels == 0 || (levels < 3 && x != values[0] && (levels == 1 || x != second))) {
        second = x;
        ++levels;
      }
      if (x == -infinity) masked = x;
      if (!std::isfinite(x)) continue;
      times_least = x < least ? 1 : times_least + (x == least ? 1 : 0);
      least = std::min(least, x);
      most = std::max(most, x);
      mean_square += x * x / static_cast<double>(values.size());
      bits = std::max(bits, significant_bits(x));
      zeros += x == 0 ? 1 : 0;
      whole += x == std::floor(x) ? 1 : 0;
    }
    if (masked == 0 && least <= masked_from && (times_least > 1 || levels == 2)) masked = least;
  }
};

/// Probabilities: each row adds up to 1.
inline bool is_distribution(const Values& values, const Survey& survey) {
  if (survey.least < 0 || values.width() < 2) return false;
  const double slack = survey.bits <= 11 ? 1e-2 : 1e-4;
  for (Index r = 0; r < values.rows(); ++r) {
    double total = 0;
    for (Index i = 0; i < values.width(); ++i) total += values.row(r)[i];
    if (!(std::abs(total - 1) < slack)) return false;
  }
  return true;
}

/// Square matrices that are symmetric or triangular, as the inputs of factorisations are.
inline bool is_special_matrix(const Values& values, const Survey& survey) {
  const Index n = values.width();
  if (values.shape().rank() < 2 || values.shape()[-2] != n || survey.levels < 2) return false;
  bool symmetric = true;
  bool lower = true;
  bool upper = true;
  for (Index r = 0; r < values.rows() && (symmetric || lower || upper); ++r) {
    for (Index i = r % n, j = 0; j < i; ++j) {
      const double below = values.row(r)[j];
      const double above = values.row(r - i + j)[i];
      symmetric = symmetric && std::abs(below - above) <= 1e-5 * std::sqrt(survey.mean_square);
      lower = lower && above == 0;
      upper = upper && below == 0;
    }
  }
  return symmetric || lower || upper;
}

/// A list that only rises or only falls: frequencies, slopes, a code book, the edges of bins.
inline bool is_sorted_list(const Values& values) {
  if (values.size() < 4 || values.rows() != 1) return false;
  for (Index i = 2; i < values.size(); ++i) {
    if (!((values[i] - values[i - 1]) * (values[1] - values[0]) > 0)) return false;
  }
  return true;
}

/// Whether some axis holds everything twice, as halves or as neighbours. A kernel may read only
/// one of the copies, as many do with the tables of a rotary embedding.
inline bool has_copies(const Values& values) {
  const auto repeats_after = [&](Index distance) {
    for (Index i = 0; i < values.size(); ++i) {
      if (i / distance % 2 == 1 && values[i] != values[i - distance]) return false;
    }
    return true;
  };
  Index stride = 1;
  for (int d = values.shape().rank(); d-- > 0; stride *= values.shape()[d]) {
    const Index length = values.shape()[d];
    if (length % 2 == 0 && (repeats_after(stride) || repeats_after(stride * length / 2)))
      return true;
  }
  return false;
}

/// Cosines and sines in one tensor, in any layout: the squares of each pair add up to 1.
inline bool holds_cosines_and_sines(const Values& values, const Survey& survey) {
  return values.size() % 2 == 0 && survey.least >= -1 && survey.most <= 1 &&
         std::abs(2 * survey.mean_square - 1) < (survey.bits <= 11 ? 1e-2 : 1e-5);
}

/// Cosines in one tensor and sines in the other, perhaps both times one factor.
inline bool are_cosines_and_sines(const Values& a, const Values& b) {
  if (a.shape() != b.shape() || a.size() < 2) return false;
  const double radius = a[0] * a[0] + b[0] * b[0];
  for (Index i = 0; i < a.size(); ++i) {
    if (!(std::abs(a[i] * a[i] + b[i] * b[i] - radius) < 0.02 * radius)) return false;
  }
  return true;
}

}  // namespace tinytensor::detail::probing
