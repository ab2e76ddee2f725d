// Saves and loads one tensor in NumPy's .npy format.
#pragma once

#include <cstdint>
#include <filesystem>

#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {
namespace detail {

/// The array in its own type, or as int64 if no Tensor holds that. It throws if reading it as
/// `wanted` would lose its fractions, or all but its truth.
RawTensor read_npy(const std::filesystem::path& path, DType wanted);

void write_npy(const std::filesystem::path& path, const RawTensor& tensor);

}  // namespace detail

/// Reads what `numpy.save` wrote onto the CPU. Any numbers can be read as a floating-point type,
/// and integers and bools as an integer type that holds them all.
template <Element T = float>
Tensor<T> load_npy(const std::filesystem::path& path) {
  const detail::RawTensor stored = detail::read_npy(path, detail::dtype_of<T>);
  if (stored.dtype == detail::dtype_of<T>) return detail::typed<T>(stored);
  Tensor<T> out = empty<T>(stored.shape);
  detail::visit(stored.dtype, [&]<class Stored>() {
    const auto* from = static_cast<const Stored*>(stored.data());
    T* to = out.mutable_data();
    for (std::int64_t left = out.numel(); left > 0; --left, ++from, ++to) {
      *to = static_cast<T>(*from);
      if constexpr (detail::NarrowElement<T> && !Floating<T> && !Floating<Stored>) {
        const auto value = static_cast<std::int64_t>(+*from);
        if (value == static_cast<std::int64_t>(*to)) continue;
        detail::fail("cannot load \"", path.native(), "\": it holds ", value,
                     ", which does not fit ", detail::dtype_of<T>);
      }
    }
  });
  return out;
}

/// Writes a file that `numpy.load` reads; bfloat16 as `ml_dtypes` does, in pairs of opaque bytes.
/// An earlier file stays whole unless all is written.
template <Element T>
void save_npy(const std::filesystem::path& path, const Tensor<T>& tensor) {
  detail::write_npy(path, detail::raw(tensor));
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/npy.ipp"
#endif
