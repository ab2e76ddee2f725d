// The kernels of connectionist temporal classification (Graves and others, 2006).
//
// A target's *states* are its labels, with a blank before, between and after them. A path goes
// through them in order, one step for each frame: it stays, moves on, or skips a blank that lies
// between different labels. The loss is minus the log of the total probability of all paths.
// Those logs grow with the length and then cancel in the gradient, so they are kept in double.
#pragma once

#include <cmath>
#include <limits>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

/// What the loss and its gradient both read. All arrays are dense.
template <class T>
struct CtcBatch {
  static constexpr double impossible = -std::numeric_limits<double>::infinity();

  /// [frames, sequences, classes]
  const T* log_probs;
  /// [sequences, 2]: how many frames and states each one has.
  const Index* lengths;
  /// [sequences, states, 2]: each state's class, and the first state that has this class.
  const Index* labels;
  Index frames, sequences, classes, states;
  bool zero_infinity;

  [[nodiscard]] TINYTENSOR_INLINE Index frames_of(Index n) const { return lengths[2 * n]; }
  [[nodiscard]] TINYTENSOR_INLINE Index states_of(Index n) const { return lengths[2 * n + 1]; }
  [[nodiscard]] TINYTENSOR_INLINE Index class_of(Index n, Index state) const {
    return labels[2 * (n * states + state)];
  }
  [[nodiscard]] TINYTENSOR_INLINE Index first_like(Index n, Index state) const {
    return labels[2 * (n * states + state) + 1];
  }
  /// Where a frame starts in `log_probs`.
  [[nodiscard]] TINYTENSOR_INLINE Index classes_at(Index n, Index frame) const {
    return (frame * sequences + n) * classes;
  }
  /// Where a frame starts in a table of paths, which is [sequences, frames, states].
  [[nodiscard]] TINYTENSOR_INLINE Index states_at(Index n, Index frame) const {
    return (n * frames + frame) * states;
  }

  /// `log(exp(a) + exp(b))`
  TINYTENSOR_INLINE static double log_add(double a, double b) {
    if (a == impossible) return b;
    if (b == impossible) return a;
    return (a > b ? a : b) + std::log(1 + std::exp(-std::fabs(a - b)));
  }

  /// Fills one cell of a table with the log-probability of the paths that reach it. `step` and
  /// `place` count frames and states from the start or, if `backwards`, from the end. The step
  /// before must be complete.
  TINYTENSOR_INLINE void extend(double* paths, bool backwards, Index n, Index step,
                                Index place) const {
    const Index onward = backwards ? -1 : 1;
    const Index frame = backwards ? frames_of(n) - 1 - step : step;
    const Index state = backwards ? states_of(n) - 1 - place : place;
    double sum = 0;
    if (step > 0) {
      const double* const before = paths + states_at(n, frame - onward) + state;
      sum = place > 0 ? log_add(*before, before[-onward]) : *before;
      if (place > 1 && class_of(n, state) != class_of(n, state - 2 * onward)) {
        sum = log_add(sum, before[-2 * onward]);
      }
    }
    sum += log_probs[classes_at(n, frame) + class_of(n, state)];
    // Paths start in the first blank or the first label.
    paths[states_at(n, frame) + state] = step > 0 || place < 2 ? sum : impossible;
  }

  /// The log-probability of a whole target. Its paths end in the last label or the last blank.
  [[nodiscard]] TINYTENSOR_INLINE double total(const double* from_start, Index n) const {
    const Index last = states_of(n) - 1;
    if (frames_of(n) == 0) return last == 0 ? 0 : impossible;
    const double* const ends = from_start + states_at(n, frames_of(n) - 1);
    return last == 0 ? ends[0] : log_add(ends[last], ends[last - 1]);
  }
};

/// A back end extends `from_start` step by step, and then calls `finish` for each sequence.
template <class T>
struct CtcLoss {
  CtcBatch<T> batch;
  double* from_start;
  T* losses;

  TINYTENSOR_INLINE void finish(Index n) const {
    const double total = batch.total(from_start, n);
    losses[n] = batch.zero_infinity && total == batch.impossible ? 0 : static_cast<T>(-total);
  }
};

/// A back end extends `from_end` step by step, and then calls `finish` for each frame.
template <class T>
struct CtcLossGradient {
  CtcBatch<T> batch;
  const double* from_start;
  double* from_end;
  const T* grad;
  T* out;

  /// As in PyTorch, this is the gradient for the logits. Going through `log_softmax` leaves it as
  /// it is. It writes over the frame's part of `from_end`.
  TINYTENSOR_INLINE void finish(Index n, Index frame) const {
    const Index row = batch.classes_at(n, frame);
    const double total = batch.total(from_start, n);
    const bool unused =
        frame >= batch.frames_of(n) || (batch.zero_infinity && total == batch.impossible);
    for (Index c = 0; c < batch.classes; ++c) {
      out[row + c] = unused ? 0 : slope(n, row + c, batch.impossible - total);
    }
    if (unused) return;
    const double* const reaching = from_start + batch.states_at(n, frame);
    double* const through = from_end + batch.states_at(n, frame);
    for (Index state = 0; state < batch.states_of(n); ++state) {
      const Index first = batch.first_like(n, state);
      // A NaN in a state where no path ends changes nothing.
      const bool dead_end = frame + 1 == batch.frames_of(n) && state + 2 < batch.states_of(n);
      const double both = dead_end ? batch.impossible : reaching[state] + through[state];
      through[first] = first == state ? both : batch.log_add(through[first], both);
    }
    for (Index state = 0; state < batch.states_of(n); ++state) {
      const Index at = row + batch.class_of(n, state);
      if (batch.first_like(n, state) == state) out[at] = slope(n, at, through[state] - total);
    }
  }

  /// `share` is the log of the share of paths that use `log_probs[at]`. Both tables include that
  /// element, so it has been counted twice.
  [[nodiscard]] TINYTENSOR_INLINE T slope(Index n, Index at, double share) const {
    const double own = batch.log_probs[at];
    return static_cast<T>((std::exp(own) - std::exp(share - own)) * grad[n]);
  }
};

}  // namespace tinytensor::detail::kernel
