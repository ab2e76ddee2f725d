// Pack<T, Bytes>: one vector register of any width, so that each kernel is written once.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/core/dtype.hpp"
#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace math {

/// A vector type, and how to move one from and to memory that is aligned only for `T`.
// NOLINTBEGIN(modernize-use-using): g++ drops these attributes from a dependent alias.
#ifdef __clang__
// A reference to a vector assumes its natural alignment here, whatever its typedef says.
template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
  struct [[gnu::packed, gnu::may_alias]] Loose {
    Type lanes;
  };
  TINYTENSOR_INLINE static void load(Type& to, const T* from) {
    to = reinterpret_cast<const Loose*>(from)->lanes;
  }
  TINYTENSOR_INLINE static void store(T* to, const Type& from) {
    reinterpret_cast<Loose*>(to)->lanes = from;
  }
};
#else
// With its natural alignment, every function that takes a pack would draw a note about the ABI.
template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes), aligned(alignof(T))));
  TINYTENSOR_INLINE static void load(Type& to, const T* from) {
    to = *reinterpret_cast<const Type*>(from);
  }
  TINYTENSOR_INLINE static void store(T* to, const Type& from) {
    *reinterpret_cast<Type*>(to) = from;
  }
};
#endif
// NOLINTEND(modernize-use-using)

#ifdef TINYTENSOR_X86
// What vector extensions cannot say. These take references, which is safe in a call across
// targets, and stand in for <immintrin.h>, which takes a second to compile.
namespace x86 {

using Floats8 = VectorOf<float, 32>::Type;
using Floats16 = VectorOf<float, 64>::Type;
using Words8 = VectorOf<int, 32>::Type;

TINYTENSOR_AVX2 inline void load_words(Floats8& to, const void* from, int count) {
  const Words8 mask = Words8{0, 1, 2, 3, 4, 5, 6, 7} < count;
  using Aligned = float __attribute__((vector_size(32)));
  to = mask ? __builtin_ia32_maskloadps256(static_cast<const Aligned*>(from), mask) : to;
}
TINYTENSOR_AVX2 inline void store_words(void* to, const Floats8& from, int count) {
  using Aligned = float __attribute__((vector_size(32)));
  __builtin_ia32_maskstoreps256(static_cast<Aligned*>(to), Words8{0, 1, 2, 3, 4, 5, 6, 7} < count,
                                from);
}
inline std::uint16_t first_bits(int count) {
  return count <= 0 ? 0 : static_cast<std::uint16_t>((1U << static_cast<unsigned>(count)) - 1);
}
TINYTENSOR_AVX512 inline void load_words(Floats16& to, const void* from, int count) {
  to = __builtin_ia32_loadups512_mask(static_cast<const float*>(from), to, first_bits(count));
}
TINYTENSOR_AVX512 inline void store_words(void* to, const Floats16& from, int count) {
  __builtin_ia32_storeups512_mask(static_cast<float*>(to), from, first_bits(count));
}
// Outside these targets g++ 12 has already split a broadcast into one insert for each lane.
template <class T>
TINYTENSOR_AVX2 inline void broadcast(typename VectorOf<T, 32>::Type& to, T value) {
  to = value - typename VectorOf<T, 32>::Type{};
}
template <class T>
TINYTENSOR_AVX512 inline void broadcast(typename VectorOf<T, 64>::Type& to, T value) {
  to = value - typename VectorOf<T, 64>::Type{};
}
TINYTENSOR_AVX2 inline void root(Floats8& x) { asm("vsqrtps %0, %0" : "+x"(x)); }
TINYTENSOR_AVX512 inline void root(Floats16& x) { asm("vsqrtps %0, %0" : "+v"(x)); }

}  // namespace x86
#endif

/// A number converts to a pack that holds it in every lane.
template <class T, int Bytes>
struct Pack {
  using value_type = T;
  using Vector = typename VectorOf<T, Bytes>::Type;
  using Bits = typename VectorOf<std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>,
                                 Bytes>::Type;
  static constexpr int width = Bytes / static_cast<int>(sizeof(T));

  /// The lanes in which a comparison holds. There is no `&` or `|`, which g++ 12 would compute
  /// lane by lane: nest calls of `where` instead. Two nested calls must not select the same value,
  /// or it merges them into an `|`, which is as slow with AVX-512.
  struct Mask {
    Bits lanes;

    TINYTENSOR_INLINE friend Pack where(const Mask& mask, const Pack& yes, const Pack& no) {
      return of(mask.lanes ? yes.v : no.v);
    }
  };

  Vector v;

  Pack() = default;
  TINYTENSOR_INLINE Pack(Scalar auto value) {
#ifdef TINYTENSOR_X86
    if constexpr (Bytes > 16) {
      x86::broadcast(v, static_cast<T>(value));
      return;
    }
#endif
    v = static_cast<T>(value) - Vector{};
  }

  TINYTENSOR_INLINE static Pack of(const Vector& lanes) {
    Pack pack;
    pack.v = lanes;
    return pack;
  }

  TINYTENSOR_INLINE static Pack load(const T* from) {
    Pack pack;
    VectorOf<T, Bytes>::load(pack.v, from);
    return pack;
  }

  /// `from[0]` in the even lanes and `from[1]` in the odd ones.
  TINYTENSOR_INLINE static Pack repeat_pair(const T* from) requires(sizeof(T) == 4) {
    double both = 0;
    __builtin_memcpy(&both, from, sizeof(both));
    return of(reinterpret_cast<Vector>(Pack<double, Bytes>(both).v));
  }

  /// Reads no more than `count` elements; the other lanes come from `rest`.
  TINYTENSOR_INLINE static Pack load(const T* from, std::int64_t count, Pack rest = 0) {
    if (count >= width) return load(from);
#if defined(TINYTENSOR_X86) && !defined(TINYTENSOR_ADDRESS_SANITIZER)
    if constexpr (Bytes > 16) {
      auto words = reinterpret_cast<Words>(rest.v);
      x86::load_words(words, from, static_cast<int>(count) * words_per_lane);
      return of(reinterpret_cast<Vector>(words));
    }
#endif
    for (int lane = 0; lane < width; ++lane) {
      if (lane < count) rest.v[lane] = from[lane];
    }
    return rest;
  }

  TINYTENSOR_INLINE void store(T* to) const { VectorOf<T, Bytes>::store(to, v); }

  /// Writes no more than `count` elements.
  TINYTENSOR_INLINE void store(T* to, std::int64_t count) const {
    if (count >= width) return store(to);
#if defined(TINYTENSOR_X86) && !defined(TINYTENSOR_ADDRESS_SANITIZER)
    if constexpr (Bytes > 16) {
      const auto words = reinterpret_cast<Words>(v);
      return x86::store_words(to, words, static_cast<int>(count) * words_per_lane);
    }
#endif
    for (int lane = 0; lane < width; ++lane) {
      if (lane < count) to[lane] = v[lane];
    }
  }

  /// The first `count` lanes, and zero in the others.
  [[nodiscard]] TINYTENSOR_INLINE Pack first(std::int64_t count) const {
    if (count >= width) return *this;
    Pack lanes = 0;
    for (int lane = 0; lane < width; ++lane) lanes.v[lane] = static_cast<T>(lane);
    return where(lanes < count, *this, 0);
  }

  /// Lane `i` of the result is lane `order[i]` of this.
  [[nodiscard]] TINYTENSOR_INLINE Pack shuffled(const Bits& order) const {
#if defined(__clang__) || defined(__CUDACC__)
    Pack result = 0;
    for (int lane = 0; lane < width; ++lane) result.v[lane] = v[order[lane]];
    return result;
#else
    return of(__builtin_shuffle(v, order));
#endif
  }

  // clang-format off
  TINYTENSOR_INLINE friend Pack operator-(const Pack& a) { return of(-a.v); }
  TINYTENSOR_INLINE friend Pack operator+(const Pack& a, const Pack& b) { return of(a.v + b.v); }
  TINYTENSOR_INLINE friend Pack operator-(const Pack& a, const Pack& b) { return of(a.v - b.v); }
  TINYTENSOR_INLINE friend Pack operator*(const Pack& a, const Pack& b) { return of(a.v * b.v); }
  TINYTENSOR_INLINE friend Pack operator/(const Pack& a, const Pack& b) { return of(a.v / b.v); }
  TINYTENSOR_INLINE friend Mask operator<(const Pack& a, const Pack& b) { return {a.v < b.v}; }
  TINYTENSOR_INLINE friend Mask operator<=(const Pack& a, const Pack& b) { return {a.v <= b.v}; }
  TINYTENSOR_INLINE friend Mask operator>(const Pack& a, const Pack& b) { return {a.v > b.v}; }
  TINYTENSOR_INLINE friend Mask operator>=(const Pack& a, const Pack& b) { return {a.v >= b.v}; }
  TINYTENSOR_INLINE friend Mask operator==(const Pack& a, const Pack& b) { return {a.v == b.v}; }
  TINYTENSOR_INLINE friend Mask operator!=(const Pack& a, const Pack& b) { return {a.v != b.v}; }
  // clang-format on

  /// `a * b + c`, in one instruction where there is one.
  TINYTENSOR_INLINE friend Pack fma(const Pack& a, const Pack& b, const Pack& c) {
    return of(a.v * b.v + c.v);
  }

  TINYTENSOR_INLINE friend Mask isnan(const Pack& a) {
    return {a.v != a.v};  // NOLINT(misc-redundant-expression)
  }

  /// NaN if either is, as in PyTorch.
  TINYTENSOR_INLINE friend Pack maximum(const Pack& a, const Pack& b) {
    return unless_nan(a, where(a > b, a, b));
  }
  TINYTENSOR_INLINE friend Pack minimum(const Pack& a, const Pack& b) {
    return unless_nan(a, where(a < b, a, b));
  }

 private:
  // NaN is a constant here: two selections of one value would be merged into an `|` of masks.
  TINYTENSOR_INLINE static Pack unless_nan(const Pack& tested, const Pack& result) {
    if constexpr (Floating<T>) return where(isnan(tested), NAN, result);
    return result;
  }

  using Words = typename VectorOf<float, Bytes>::Type;
  static constexpr int words_per_lane = sizeof(T) / sizeof(float);
};

using Floats16 = Pack<float, 64>;

/// Lanes 0 of `a` and of `b`, then lanes 2 of both, and so on.
TINYTENSOR_INLINE Floats16 even_lanes(const Floats16& a, const Floats16& b) {
  return Floats16::of(
      __builtin_shufflevector(a.v, b.v, 0, 16, 2, 18, 4, 20, 6, 22, 8, 24, 10, 26, 12, 28, 14, 30));
}

/// Lanes 1 of `a` and of `b`, then lanes 3 of both, and so on.
TINYTENSOR_INLINE Floats16 odd_lanes(const Floats16& a, const Floats16& b) {
  return Floats16::of(
      __builtin_shufflevector(a.v, b.v, 1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31));
}

/// Combines the lanes of a pack into one number, by halves.
template <class T, int Bytes, class Combine>
TINYTENSOR_INLINE T fold_lanes(const Pack<T, Bytes>& pack, Combine combine) {
  if constexpr (Bytes > 16) {
    using Half = Pack<T, Bytes / 2>;
    const T* lanes = reinterpret_cast<const T*>(&pack.v);
    return fold_lanes(combine(Half::load(lanes), Half::load(lanes + Half::width)), combine);
  } else if constexpr (sizeof(T) == 4) {
    using P = Pack<T, Bytes>;
    const P two =
        combine(pack, P::of(typename P::Vector{pack.v[2], pack.v[3], pack.v[0], pack.v[1]}));
    return combine(two, P(two.v[1])).v[0];
  } else {
    return combine(pack, Pack<T, Bytes>(pack.v[1])).v[0];
  }
}

template <class T, int Bytes>
TINYTENSOR_INLINE T sum_lanes(const Pack<T, Bytes>& pack) {
  return fold_lanes(pack,
                    [](const auto& a, const auto& b) TINYTENSOR_INLINE_LAMBDA { return a + b; });
}

template <class T, int Bytes>
TINYTENSOR_INLINE T max_lanes(const Pack<T, Bytes>& pack) {
  return fold_lanes(
      pack, [](const auto& a, const auto& b) TINYTENSOR_INLINE_LAMBDA { return maximum(a, b); });
}

}  // namespace math
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
