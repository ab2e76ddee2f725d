// The weights with which interpolation makes each output position from the input's.
#pragma once

#include <cstdint>
#include <vector>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

enum class Filter : std::uint8_t { nearest, nearest_exact, linear, cubic };

/// A sparse matrix, row by row. Row `r` has the entries from `starts[r]` to `starts[r + 1] - 1`.
struct SparseRows {
  std::vector<Index> starts{};
  std::vector<Index> sources{};
  std::vector<double> weights{};

  /// Adds an entry to the last row. A weight of zero is left out, so that it spreads no NaN.
  void add(Index source, double weight);
  [[nodiscard]] SparseRows transposed(Index columns) const;
};

/// How one dimension is resampled. The formulas are PyTorch's.
struct Resampling {
  Filter filter;
  Index from;
  Index to;
  /// The scale factor that places the outputs, or 0 if the sizes do.
  double factor;
  bool align_corners;
  bool antialias;

  /// A row for each output.
  [[nodiscard]] SparseRows matrix() const;
  /// Whether some of PyTorch's kernels pick other nearest pixels than `matrix` does. Most round the
  /// position as a float, as we do, but one keeps it in double.
  [[nodiscard]] bool is_ambiguous() const;

 private:
  /// The distance between two outputs, in input pixels.
  [[nodiscard]] double step() const;
  [[nodiscard]] Index nearest(Index output, bool in_double) const;
  void add_neighbours(SparseRows& rows, Index output) const;
  void add_antialiased(SparseRows& rows, Index output) const;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/support/resampling.ipp"
#endif
