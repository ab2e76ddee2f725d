// Seeded random numbers that are the same on every platform and for any number of threads.
#pragma once

#include <atomic>
#include <cstdint>

#include "tinytensor/core/random_stream.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {

class Generator;

namespace detail {

inline RandomStream draw(Generator& generator, Index count);

/// If set, it is this thread's default generator. A loader gives each sample one of its own.
TINYTENSOR_EXPORT inline Generator*& thread_generator() {
  static thread_local Generator* generator = nullptr;
  return generator;
}

}  // namespace detail

/// A source of random numbers. Its whole state is `seed()` and `offset()`.
class Generator {
 public:
  /// The sequence of `seed`, as it stands after `offset` draws.
  constexpr explicit Generator(std::uint64_t seed = 0, std::uint64_t offset = 0)
      : seed_(seed), offset_(offset) {}
  /// A copy draws the same numbers as the original, and does not advance it.
  Generator(const Generator& other) : Generator(other.seed(), other.offset()) {}
  /// Takes the other's seed and offset, as when restoring a saved state.
  Generator& operator=(const Generator& other) {
    seed_ = other.seed();
    offset_ = other.offset();
    return *this;
  }
  ~Generator() = default;

  /// Starts the sequence of `seed` from its beginning.
  void manual_seed(std::uint64_t seed) { *this = Generator(seed); }
  /// The seed that it was last given.
  [[nodiscard]] std::uint64_t seed() const { return seed_; }
  /// How many numbers have been drawn.
  [[nodiscard]] std::uint64_t offset() const { return offset_; }

 private:
  friend detail::RandomStream detail::draw(Generator& generator, detail::Index count);

  std::atomic<std::uint64_t> seed_;
  std::atomic<std::uint64_t> offset_;
};

/// Reserves the generator's next `count` draws.
inline detail::RandomStream detail::draw(Generator& generator, Index count) {
  return {RandomStream::mix(generator.seed()),
          generator.offset_.fetch_add(static_cast<std::uint64_t>(count))};
}

/// The generator that random ops and initialisation use unless given another.
TINYTENSOR_EXPORT inline Generator& default_generator() {
  static constinit Generator generator;
  Generator* const own = detail::thread_generator();
  return own != nullptr ? *own : generator;
}

/// Seeds the default generator. The numbers are not PyTorch's for the same seed.
inline void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

/// Uniform in [0, 1).
template <Floating T = float>
Tensor<T> rand(const Shape& shape, Generator& generator = default_generator());

/// Normal, with mean 0 and variance 1.
template <Floating T = float>
Tensor<T> randn(const Shape& shape, Generator& generator = default_generator());

/// `rand` with the shape, element type and device of a Tensor or Variable.
template <class X, Floating T = typename X::value_type>
Tensor<T> rand_like(const X& other, Generator& generator = default_generator()) {
  return rand<T>(other.shape(), generator).to(other.device());
}

/// `randn` with the shape, element type and device of a Tensor or Variable.
template <class X, Floating T = typename X::value_type>
Tensor<T> randn_like(const X& other, Generator& generator = default_generator()) {
  return randn<T>(other.shape(), generator).to(other.device());
}

/// Uniform integers from `low` to `high - 1`.
Tensor<std::int64_t> randint(std::int64_t low, std::int64_t high, const Shape& shape,
                             Generator& generator = default_generator());

/// The same from 0.
template <WholeNumber High>
Tensor<std::int64_t> randint(High high, const Shape& shape,
                             Generator& generator = default_generator()) {
  return randint(0, high, shape, generator);
}

/// The numbers from 0 to `count - 1`, shuffled.
Tensor<std::int64_t> randperm(std::int64_t count, Generator& generator = default_generator());

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/tensor/random.ipp"
#endif
