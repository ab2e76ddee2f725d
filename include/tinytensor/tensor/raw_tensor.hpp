// A strided view of storage whose element type is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tinytensor/core/dtype.hpp"
#include "tinytensor/core/layout.hpp"
#include "tinytensor/core/storage.hpp"

namespace tinytensor::detail {

namespace kernel {
struct Copy;
}

/// What graph nodes and files hold. A `Tensor<T>` is one of these whose type is known.
struct RawTensor {
  Shared<Storage> storage;
  Shape shape;
  Shape strides;
  Index offset = 0;
  DType dtype = DType::float32;

  TINYTENSOR_DEFINE RawTensor(Shared<Storage> memory, const Shape& sizes, const Shape& steps,
                              Index first, DType type);
  /// Uninitialised elements in row-major order.
  TINYTENSOR_DEFINE RawTensor(DType type, const Shape& sizes, Device device);

  // A program makes, copies and destroys tensors in hundreds of places.
  // NOLINTNEXTLINE(modernize-use-equals-default): `RawTensor()` would first zero all its bytes
  TINYTENSOR_NOINLINE RawTensor() noexcept {}
  TINYTENSOR_NOINLINE RawTensor(const RawTensor&) = default;
  TINYTENSOR_NOINLINE RawTensor(RawTensor&&) noexcept = default;
  TINYTENSOR_NOINLINE RawTensor& operator=(const RawTensor&) = default;
  TINYTENSOR_NOINLINE RawTensor& operator=(RawTensor&&) noexcept = default;
  TINYTENSOR_NOINLINE ~RawTensor() = default;

  /// Uninitialised elements; `strides` must be dense.
  static RawTensor allocate(DType dtype, const Shape& shape, const Shape& strides, Device device);
  /// The same in row-major order.
  static RawTensor allocate(DType dtype, const Shape& shape, Device device) {
    return {dtype, shape, device};
  }

  [[nodiscard]] bool defined() const { return storage != nullptr; }
  [[nodiscard]] Index numel() const { return defined() ? shape.numel() : 0; }
  [[nodiscard]] std::size_t byte_count() const {
    return static_cast<std::size_t>(numel()) * size_of(dtype);
  }
  [[nodiscard]] Device device() const { return defined() ? storage->device() : Device::cpu(); }
  [[nodiscard]] std::uint64_t version() const { return defined() ? storage->version() : 0; }
  [[nodiscard]] bool is_contiguous() const { return is_row_major(shape, strides); }
  /// Whether the elements fill one block of memory, in whatever order.
  [[nodiscard]] bool is_dense() const;

  /// Whether another tensor, or the lender of borrowed memory, holds this one's storage too.
  [[nodiscard]] bool is_shared() const {
    return storage.use_count() > 1 || storage->owned_bytes() == 0 || storage->stands_for;
  }

  /// The first element, or null if undefined.
  [[nodiscard]] const void* data() const;
  /// The same, and marks the storage as changed.
  [[nodiscard]] void* mutable_data() const;

  /// The same storage under another shape, starting `skip` elements on.
  [[nodiscard]] RawTensor view(const Shape& new_shape, const Shape& new_strides,
                               Index skip = 0) const;
};

/// The kernel that copies `source`, broadcast, into `target`. The caller launches it.
kernel::Copy copy_between(const RawTensor& target, const RawTensor& source);

/// A copy with the given dense strides, on the same device.
RawTensor copy_with_strides(const RawTensor& source, const Shape& strides);

/// A copy that keeps the order of the dimensions in memory.
RawTensor clone(const RawTensor& source);

/// `source` if it is row-major already, or else a row-major copy.
RawTensor contiguous(const RawTensor& source);

/// Returns `fresh`, which was laid out like `model`, and so has its own order if that has.
const RawTensor& with_order_of(const RawTensor& model, const RawTensor& fresh);

/// Returns `result`, which has the elements of `source` in row-major order. If it is a copy where
/// PyTorch would give a view, it becomes a stand-in; see core/storage.hpp.
const RawTensor& as_view_of(const RawTensor& source, const RawTensor& result);

/// `source` if it is on `device` already, or else a copy there.
RawTensor to_device(const RawTensor& source, Device device);

/// Row-major and on the CPU, as files want it.
RawTensor on_host(const RawTensor& source);

/// Reads `count` elements of any type, from number `first` of those at `data` on the host.
void read_numbers(DType dtype, const void* data, Index first, Index count, double* numbers);
/// The reverse. An integer type must be able to hold the numbers.
void write_numbers(DType dtype, void* data, Index first, Index count, const double* numbers);

/// The same numbers in another floating type, or narrow integers in a wider one, on the same
/// device; `source` itself if it has that type already. It converts on the host, and is meant for
/// loading.
RawTensor converted(const RawTensor& source, DType dtype);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/tensor/raw_tensor.ipp"
#endif
