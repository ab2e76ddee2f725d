// The formulas of rounding, remainders and signs.
#pragma once

#include <cmath>
#include <string_view>

#include "tinytensor/formulas/formula.hpp"
#include "tinytensor/formulas/functions.hpp"

namespace tinytensor::detail {

struct Floor : Staircase {
  static constexpr OpType type = OpType::floor;
  static constexpr std::string_view torch = "torch.floor({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::floor(one); });
  }
};

struct Ceil : Staircase {
  static constexpr OpType type = OpType::ceil;
  static constexpr std::string_view torch = "torch.ceil({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::ceil(one); });
  }
};

struct Round : Staircase {
  static constexpr OpType type = OpType::round;
  static constexpr std::string_view torch = "torch.round({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::rint(one); });
  }
};

struct Trunc : Staircase {
  static constexpr OpType type = OpType::trunc;
  static constexpr std::string_view torch = "torch.trunc({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return trunc(x); }
};

struct Sign : Staircase {
  static constexpr OpType type = OpType::sign;
  static constexpr std::string_view torch = "torch.sign({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return where(x > 0, 1, where(x < 0, -1, 0));
  }
};

struct Fmod {
  static constexpr OpType type = OpType::fmod;
  static constexpr std::string_view torch = "torch.fmod({0}, {1})";
  static constexpr SidesRead left_reads{};
  static constexpr SidesRead right_reads{.a = true, .b = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return fmod(a, b); }
  static auto left(const auto& grad, const auto& /*at*/) { return grad; }
  static auto right(const auto& grad, const auto& at) { return -grad * trunc(at.a() / at.b()); }
};

struct Remainder {
  static constexpr OpType type = OpType::remainder;
  static constexpr std::string_view torch = "torch.remainder({0}, {1})";
  static constexpr SidesRead left_reads{};
  static constexpr SidesRead right_reads{.a = true, .b = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    const auto rest = fmod(a, b);
    return where(rounded_up(rest, b) == 0, rest, rest + b);
  }
  static auto left(const auto& grad, const auto& /*at*/) { return grad; }
  static auto right(const auto& grad, const auto& at) {
    return -grad * floor_divide(at.a(), at.b());
  }
};

struct Copysign {
  static constexpr OpType type = OpType::copysign;
  static constexpr std::string_view torch = "torch.copysign({0}, {1})";
  static constexpr SidesRead left_reads{.a = true, .result = true};
  static constexpr SidesRead right_reads{};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    return lane_by_lane(a, b, [](auto size, auto sign) { return std::copysign(size, sign); });
  }
  static auto left(const auto& grad, const auto& at) {
    return grad * where(at.a() == 0, 0, at.result() / at.a());
  }
  template <class V>
  static V right(const V& grad, const auto& /*at*/) {
    return zeros_like(grad);
  }
};

}  // namespace tinytensor::detail
