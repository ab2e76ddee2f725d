// A tensor's elements as doubles on the host, and the set of values that a probe may give them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/record/elements.hpp"

namespace tinytensor::detail::probing {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Row-major. A row runs along the last dimension.
class Values {
 public:
  Values() = default;
  explicit Values(const Shape& shape)
      : shape_(shape), items_(static_cast<std::size_t>(shape.numel())) {}

  static Values of(const RawTensor& tensor) {
    const RawTensor host = on_host(tensor);
    const void* data = host.data();
    Values values(host.shape);
    for (Index i = 0; i < values.size(); ++i) values[i] = record::read_element(host.dtype, data, i);
    return values;
  }

  /// A leaf with these values, and the type and device of `model`.
  [[nodiscard]] NodePtr leaf_like(const RawTensor& model) const {
    const RawTensor host = RawTensor::allocate(model.dtype, shape_, Device::cpu());
    void* data = host.mutable_data();
    for (Index i = 0; i < size(); ++i) record::write_element(host.dtype, data, i, (*this)[i]);
    return make_leaf(to_device(host, model.device()));
  }

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] Index size() const { return static_cast<Index>(items_.size()); }
  [[nodiscard]] Index width() const { return shape_.empty() ? 1 : shape_[-1]; }
  [[nodiscard]] Index rows() const { return size() == 0 ? 0 : size() / width(); }
  [[nodiscard]] double* row(Index index) { return begin() + index * width(); }
  [[nodiscard]] const double* row(Index index) const { return begin() + index * width(); }

  [[nodiscard]] double* begin() { return items_.data(); }
  [[nodiscard]] const double* begin() const { return items_.data(); }
  [[nodiscard]] double* end() { return items_.data() + items_.size(); }
  [[nodiscard]] const double* end() const { return items_.data() + items_.size(); }
  double& operator[](Index index) { return begin()[index]; }
  double operator[](Index index) const { return begin()[index]; }

 private:
  Shape shape_;
  List<double> items_;
};

/// The length of `x`'s significand, from its first to its last 1.
inline int significant_bits(double x) {
  if (x == 0 || !std::isfinite(x)) return 0;
  return 53 - std::countr_zero(std::bit_cast<std::uint64_t>(x) | std::uint64_t{1} << 52U);
}

/// The values that one input may take.
struct Domain {
  double low = -infinity;
  double high = infinity;
  /// The most significant bits: 8 for bfloat16, 11 for half and TF32.
  int bits = 53;
  bool allows_zero = true;

  [[nodiscard]] bool holds(double x) const {
    return low <= x && x <= high && (x != 0 || allows_zero);
  }

  /// Moves the ends inwards, to numbers that `bits` can hold.
  void round_ends() {
    const double inner_low = rounded(low, low > 0 ? step() - 1 : 0);
    const double inner_high = rounded(high, high < 0 ? step() - 1 : 0);
    if (inner_low > inner_high) return;
    low = inner_low;
    high = inner_high;
  }

  /// The nearest value in the domain.
  [[nodiscard]] double nearest(double x) const {
    // Kernels differ on half's subnormal numbers, and are allowed to.
    constexpr double smallest_half = 0x1p-14;
    if (bits <= 11 && std::abs(x) < smallest_half) x = 0;
    x = std::clamp(rounded(x, step() / 2), low, high);
    if (x != 0 || allows_zero) return x;
    return std::clamp(high > 0 ? smallest_half : -smallest_half, low, high);
  }

  /// Stretches `unit`, from -1 to 1, over the part of the domain that lies within `reach` of its
  /// point nearest to zero.
  [[nodiscard]] double stretch(double unit, double reach) const {
    if (low >= 0) return low + std::abs(unit) * std::min(reach, high - low);
    if (high <= 0) return high - std::abs(unit) * std::min(reach, high - low);
    return unit * std::min(reach, unit < 0 ? -low : high);
  }

 private:
  [[nodiscard]] std::uint64_t step() const {
    return std::uint64_t{1} << static_cast<unsigned>(53 - bits);
  }

  [[nodiscard]] double rounded(double x, std::uint64_t carry) const {
    if (std::isinf(x)) return x;
    return std::bit_cast<double>((std::bit_cast<std::uint64_t>(x) + carry) & ~(step() - 1));
  }
};

}  // namespace tinytensor::detail::probing
