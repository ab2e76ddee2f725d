// Finds a step length that meets the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal
// and Wright's "Numerical Optimization", with PyTorch's constants and safeguards. Only lbfgs.ipp
// includes it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace tinytensor::detail {

/// What is known at one step length along a line.
template <class Gradient>
struct LinePoint {
  double length = 0;
  double loss = 0;
  /// The loss's derivative along the line.
  double slope = 0;
  Gradient gradient;
};

/// Where, from `low` to `high`, the cubic through both points' losses and slopes has its minimum.
/// If it has none, the middle.
template <class Point>
double cubic_minimum(const Point& one, const Point& other, double low, double high) {
  const Point& left = one.length <= other.length ? one : other;
  const Point& right = one.length <= other.length ? other : one;
  const double width = right.length - left.length;
  const double bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width;
  const double root = std::sqrt(bend * bend - left.slope * right.slope);
  const double lowest =
      right.length - width * ((right.slope + root - bend) / (right.slope - left.slope + 2 * root));
  return std::isnan(lowest) ? (low + high) / 2 : std::min(std::max(lowest, low), high);
}

/// `evaluate(length)` gives a `Point`.
template <class Point, class Evaluate>
class WolfeSearch {
 public:
  /// It evaluates at most `1 + most_trials` points, and tells no lengths apart that are closer than
  /// `resolution`. The slope at `start` must be negative.
  WolfeSearch(Point start, Evaluate evaluate, std::int64_t most_trials, double resolution)
      : start_(std::move(start)),
        evaluate_(std::move(evaluate)),
        most_trials_(most_trials),
        resolution_(resolution) {}

  /// Goes further and further, from `length` on, until a good point is found or has been passed.
  Point run(double length) {
    Point before = start_;
    Point now = evaluate_(length);
    for (; trials_ < most_trials_; ++trials_) {
      const bool rose = !fell_enough(now) || (trials_ > 1 && now.loss >= before.loss);
      if (!rose && is_flat_enough(now)) return now;
      if (rose || now.slope >= 0) return narrow_down(before, now);
      const double least = now.length + 0.01 * (now.length - before.length);
      Point further = evaluate_(cubic_minimum(before, now, least, 10 * now.length));
      before = std::exchange(now, std::move(further));
    }
    return now.loss < start_.loss ? now : start_;
  }

 private:
  /// False for a loss that is not a number.
  [[nodiscard]] bool fell_enough(const Point& point) const {
    return point.loss <= start_.loss + 1e-4 * point.length * start_.slope;
  }

  [[nodiscard]] bool is_flat_enough(const Point& point) const {
    return std::abs(point.slope) <= -0.9 * start_.slope;
  }

  /// A good point lies between the two.
  Point narrow_down(Point best, Point worse) {
    if (worse.loss < best.loss) std::swap(best, worse);
    while (trials_++ < most_trials_ && std::abs(worse.length - best.length) >= resolution_) {
      Point trial = evaluate_(length_between(best, worse));
      if (!fell_enough(trial) || trial.loss >= best.loss) {
        worse = std::move(trial);
        if (worse.loss < best.loss) std::swap(best, worse);
        continue;
      }
      if (is_flat_enough(trial)) return trial;
      if (trial.slope * (worse.length - best.length) >= 0) worse = best;
      best = std::move(trial);
    }
    return best;
  }

  /// Trials that keep to one end would hardly shorten the interval. So one at an end, or a second
  /// in a row near an end, is moved a tenth of the way in.
  double length_between(const Point& one, const Point& other) {
    const double low = std::min(one.length, other.length);
    const double high = std::max(one.length, other.length);
    const double length = cubic_minimum(one, other, low, high);
    const double margin = 0.1 * (high - low);
    const bool near_an_end = std::min(high - length, length - low) < margin;
    const bool move_in = near_an_end && (was_near_an_end_ || length <= low || length >= high);
    was_near_an_end_ = near_an_end && !move_in;
    if (!move_in) return length;
    return high - length < length - low ? high - margin : low + margin;
  }

  Point start_;
  Evaluate evaluate_;
  std::int64_t most_trials_;
  double resolution_;
  std::int64_t trials_ = 0;
  bool was_near_an_end_ = false;
};

}  // namespace tinytensor::detail
