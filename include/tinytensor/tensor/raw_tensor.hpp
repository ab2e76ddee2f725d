// A strided view of storage whose element type is known only at run time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "tinytensor/core/dtype.hpp"
#include "tinytensor/core/kernels.hpp"
#include "tinytensor/core/layout.hpp"
#include "tinytensor/core/storage.hpp"

namespace tinytensor::detail {

/// What graph nodes and files hold. `Tensor<T>` is a typed face on it.
struct RawTensor {
  Shared<Storage> storage;
  Shape shape;
  Shape strides;
  Index offset = 0;
  DType dtype = DType::float32;

  TINYTENSOR_NOINLINE RawTensor() = default;
  TINYTENSOR_NOINLINE RawTensor(Shared<Storage> memory, const Shape& sizes, const Shape& steps,
                                Index first, DType type)
      : storage(std::move(memory)), shape(sizes), strides(steps), offset(first), dtype(type) {}
  TINYTENSOR_NOINLINE RawTensor(const RawTensor&) = default;
  TINYTENSOR_NOINLINE RawTensor(RawTensor&&) noexcept = default;
  TINYTENSOR_NOINLINE RawTensor& operator=(const RawTensor&) = default;
  TINYTENSOR_NOINLINE RawTensor& operator=(RawTensor&&) noexcept = default;
  TINYTENSOR_NOINLINE ~RawTensor() = default;

  /// Uninitialised elements; `strides` must be dense.
  TINYTENSOR_NOINLINE static RawTensor allocate(DType dtype, const Shape& shape,
                                                const Shape& strides, Device device) {
    check_shape("tensor", shape);
    return allocate_checked(dtype, shape, strides, device);
  }

  TINYTENSOR_NOINLINE static RawTensor allocate(DType dtype, const Shape& shape, Device device) {
    check_shape("tensor", shape);
    return allocate_checked(dtype, shape, row_major_strides(shape), device);
  }

  [[nodiscard]] bool defined() const { return storage != nullptr; }
  [[nodiscard]] TINYTENSOR_NOINLINE Index numel() const { return defined() ? shape.numel() : 0; }
  [[nodiscard]] std::size_t byte_count() const {
    return static_cast<std::size_t>(numel()) * size_of(dtype);
  }
  [[nodiscard]] Device device() const { return defined() ? storage->device() : Device::cpu(); }
  [[nodiscard]] std::uint64_t version() const { return defined() ? storage->version() : 0; }
  [[nodiscard]] bool is_contiguous() const { return is_row_major(shape, strides); }
  /// Whether the elements fill one block of memory, in whatever order.
  [[nodiscard]] bool is_dense() const {
    return is_contiguous() || same_layout(shape, strides, dense_strides_like(shape, strides));
  }

  /// Whether another tensor, or the lender of borrowed memory, holds this one's storage too.
  [[nodiscard]] bool is_shared() const {
    return storage.use_count() > 1 || storage->owned_bytes() == 0;
  }

  /// The first element, or null if undefined.
  [[nodiscard]] const void* data() const { return address(); }
  [[nodiscard]] TINYTENSOR_NOINLINE void* mutable_data() const {
    if (defined()) storage->mark_changed();
    return address();
  }

  /// The same storage under another shape, starting `skip` elements on.
  [[nodiscard]] TINYTENSOR_NOINLINE RawTensor view(const Shape& new_shape, const Shape& new_strides,
                                                   Index skip = 0) const {
    return {storage, new_shape, new_strides, new_shape.numel() == 0 ? offset : offset + skip,
            dtype};
  }

 private:
  TINYTENSOR_NOINLINE static RawTensor allocate_checked(DType dtype, const Shape& shape,
                                                        const Shape& strides, Device device) {
    const std::size_t bytes = static_cast<std::size_t>(shape.numel()) * size_of(dtype);
    return {Shared(new Storage(bytes, device)), shape, strides, 0, dtype};
  }

  [[nodiscard]] TINYTENSOR_NOINLINE void* address() const {
    if (!defined()) return nullptr;
    return static_cast<std::byte*>(storage->data()) + offset * static_cast<Index>(size_of(dtype));
  }
};

TINYTENSOR_NOINLINE inline Copy Copy::between(const RawTensor& target, const RawTensor& source) {
  const Shape strides = broadcast_strides(source.shape, source.strides, target.shape);
  return {{{target.shape, {target.strides, strides}},
           target.numel(),
           size_of(target.dtype),
           target.mutable_data(),
           source.data()}};
}

/// A copy with the given dense strides, on the same device.
TINYTENSOR_NOINLINE inline RawTensor copy_with_strides(const RawTensor& source,
                                                       const Shape& strides) {
  check(source.defined(), "cannot copy an undefined tensor");
  RawTensor target = RawTensor::allocate(source.dtype, source.shape, strides, source.device());
  const Copy copy = Copy::between(target, source);
  if (target.device().is_cpu()) {
    copy.copy_part();
  } else {
    launch_through_table(target.device(), copy);
  }
  return target;
}

/// A copy that keeps the order of the dimensions in memory.
TINYTENSOR_NOINLINE inline RawTensor clone(const RawTensor& source) {
  return copy_with_strides(source, dense_strides_like(source.shape, source.strides));
}

TINYTENSOR_NOINLINE inline RawTensor contiguous(const RawTensor& source) {
  return source.is_contiguous() ? source
                                : copy_with_strides(source, row_major_strides(source.shape));
}

TINYTENSOR_NOINLINE inline RawTensor to_device(const RawTensor& source, Device device) {
  check(source.defined(), "cannot read or move an undefined tensor");
  if (source.device() == device) return source;
  const DeviceTable& table = table_for(device.is_cpu() ? source.device() : device);
  const RawTensor dense = source.is_dense() ? source : clone(source);
  RawTensor target = RawTensor::allocate(dense.dtype, dense.shape, dense.strides, device);
  table.transfer(device.index(), target.mutable_data(), dense.device().index(), dense.data(),
                 dense.byte_count());
  return target;
}

/// Row-major and on the CPU, as files want it.
TINYTENSOR_NOINLINE inline RawTensor on_host(const RawTensor& source) {
  return contiguous(to_device(source, Device::cpu()));
}

/// The same numbers in another floating type, on the same device; `source` itself if it has that
/// type already. It converts on the host, and is meant for loading.
TINYTENSOR_COLD inline RawTensor converted(const RawTensor& source, DType dtype) {
  if (source.dtype == dtype) return source;
  const RawTensor host = on_host(source);
  const RawTensor out = RawTensor::allocate(dtype, host.shape, Device::cpu());
  visit_floating(host.dtype, [&]<class From>() {
    visit_floating(dtype, [&]<class To>() {
      const auto* const from = static_cast<const From*>(host.data());
      auto* const to = static_cast<To*>(out.mutable_data());
      for (Index i = 0, count = host.numel(); i < count; ++i) to[i] = static_cast<To>(from[i]);
    });
  });
  return to_device(out, source.device());
}

}  // namespace tinytensor::detail
