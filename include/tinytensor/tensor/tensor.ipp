// Defines what tensor.hpp declares.
#pragma once

#include <cstring>

#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE RawTensor allocate_for_values(DType dtype, const Shape& shape,
                                                std::size_t count) {
  check_shape("Tensor", shape);
  check(static_cast<Index>(count) == shape.numel(), "Tensor: shape ", shape, " needs ",
        shape.numel(), " values, but ", count, " were given");
  return RawTensor::allocate(dtype, shape, Device::cpu());
}

TINYTENSOR_DEFINE void check_single(const RawTensor& tensor) {
  check(tensor.defined(), "item: the tensor is undefined");
  const Index count = tensor.numel();
  check(count == 1, "item: shape ", tensor.shape, " has ", count, " elements, not one");
  note_read(tensor);
}

TINYTENSOR_DEFINE Index offset_of(const RawTensor& tensor, const Shape& index) {
  const Shape& sizes = tensor.shape;
  check(tensor.defined(), "at: the tensor is undefined");
  check(index.rank() == sizes.rank(), "at: index ", index, " does not have the rank of shape ",
        sizes);
  Index offset = 0;
  for (int d = 0; d < sizes.rank(); ++d) {
    check(index[d] >= -sizes[d] && index[d] < sizes[d], "at: index ", index,
          " is out of range for shape ", sizes);
    offset += (index[d] < 0 ? index[d] + sizes[d] : index[d]) * tensor.strides[d];
  }
  note_read(tensor);
  return offset;
}

TINYTENSOR_DEFINE_COLD void fetch_element(const RawTensor& tensor, Index offset, void* out) {
  std::memcpy(out, on_host(tensor.view({}, {}, offset)).data(), size_of(tensor.dtype));
}

TINYTENSOR_DEFINE RawTensor borrow(void* data, DType dtype, const Shape& shape,
                                   const Shape& strides, Device device) {
  check_shape("from_blob", shape);
  check(data != nullptr || shape.numel() == 0, "from_blob: the pointer is null");
  check(strides.rank() == shape.rank(), "from_blob: strides ", strides,
        " do not have the rank of shape ", shape);
  for (const std::int64_t stride : strides) {
    check(stride >= 0, "from_blob: strides ", strides, " must not be negative");
  }
  return {Shared(new Storage(data, device)), shape, strides, 0, dtype};
}

}  // namespace tinytensor::detail
