// Defines what random.hpp declares.
#pragma once

#include <cmath>
#include <numbers>
#include <utility>

#include "tinytensor/tensor/random.hpp"

namespace tinytensor {

template <Floating T>
Tensor<T> rand(const Shape& shape, Generator& generator) {
  Tensor<T> out = empty<T>(shape);
  const std::int64_t count = out.numel();
  const detail::RandomStream stream = detail::draw(generator, count);
  T* values = out.mutable_data();
  for (std::int64_t i = 0; i < count; ++i) values[i] = stream.uniform<T>(i);
  detail::note_draw(detail::raw(out));
  return out;
}

template <Floating T>
Tensor<T> randn(const Shape& shape, Generator& generator) {
  Tensor<T> out = empty<T>(shape);
  const std::int64_t count = out.numel();
  const detail::RandomStream stream = detail::draw(generator, detail::round_up(count, 2));
  T* values = out.mutable_data();
  // Box and Muller: two uniform draws give two normal ones.
  for (std::int64_t i = 0; i < count; i += 2) {
    const double radius = std::sqrt(-2 * std::log(1 - stream.uniform<double>(i)));
    const double angle = 2 * std::numbers::pi * stream.uniform<double>(i + 1);
    values[i] = static_cast<T>(radius * std::cos(angle));
    if (i + 1 < count) values[i + 1] = static_cast<T>(radius * std::sin(angle));
  }
  detail::note_draw(detail::raw(out));
  return out;
}

TINYTENSOR_DEFINE Tensor<std::int64_t> randint(std::int64_t low, std::int64_t high,
                                               const Shape& shape, Generator& generator) {
  detail::check(low < high, "randint: low ", low, " must be below high ", high);
  Tensor<std::int64_t> out = empty<std::int64_t>(shape);
  const std::int64_t count = out.numel();
  const detail::RandomStream stream = detail::draw(generator, count);
  const auto base = static_cast<std::uint64_t>(low);
  const std::uint64_t range = static_cast<std::uint64_t>(high) - base;
  std::int64_t* values = out.mutable_data();
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<std::int64_t>(base + stream.below(range, i));
  }
  detail::note_draw(detail::raw(out));
  return out;
}

TINYTENSOR_DEFINE Tensor<std::int64_t> randperm(std::int64_t count, Generator& generator) {
  detail::check(count >= 0, "randperm: count ", count, " is negative");
  Tensor<std::int64_t> out = empty<std::int64_t>({count});
  const detail::RandomStream stream = detail::draw(generator, count);
  std::int64_t* values = out.mutable_data();
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = i;
    std::swap(values[i], values[stream.below(static_cast<std::uint64_t>(i) + 1, i)]);
  }
  detail::note_draw(detail::raw(out));
  return out;
}

}  // namespace tinytensor
