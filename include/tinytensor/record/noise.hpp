// Random tensors for a test: the gradient that its root is given, and the inputs of probes.
#pragma once

#include <cstdint>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/random_stream.hpp"
#include "tinytensor/record/elements.hpp"

namespace tinytensor::detail::record {

/// It has a sequence of its own, so the user's generator is left alone.
class Noise {
 public:
  enum class Kind : std::uint8_t { any, positive, signs, ones };

  /// Values between -3 and 3 times `scale`, with the type, device and memory order of `model`'s
  /// value. A mask is true where the value would be positive.
  TINYTENSOR_COLD RawTensor like(const Node& model, const Shape& shape, Kind kind = Kind::any,
                                 double scale = 1) {
    const DType dtype = model.value.dtype;
    const RawTensor drawn = RawTensor::allocate(dtype, shape, Device::cpu());
    void* data = drawn.mutable_data();
    for (Index i = 0, count = drawn.numel(); i < count; ++i, stream_.first += 2) {
      const double centred = stream_.uniform<double>(0) - stream_.uniform<double>(1);
      const double sign = centred < 0 && kind != Kind::ones ? -1 : 1;
      const double value = kind == Kind::signs || kind == Kind::ones
                               ? sign
                               : 3 * scale * centred * (kind == Kind::positive ? sign : 1);
      write_element(dtype, data, i, dtype == DType::boolean && value < 0 ? 0 : value);
    }
    const Shape strides = dense_strides_like(shape, model.value.strides);
    const bool ordered = same_layout(shape, drawn.strides, strides);
    return to_device(ordered ? drawn : copy_with_strides(drawn, strides), model.device());
  }

 private:
  RandomStream stream_{0x74696e79, 0};
};

}  // namespace tinytensor::detail::record
