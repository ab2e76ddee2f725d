// Whatever the bytes, load_image gives three planes of numbers from 0 to 1, or throws an Error.
#include <tinytensor/data/image_file.hpp>

#include "input_file.hpp"

namespace tt = tinytensor;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const auto image = tt::data::load_image(input_file("input", data, size), {.max_pixels = 65536});
    if (image.dim() != 3 || image.size(0) != 3) std::abort();
    for (const float value : image.to_vector()) {
      if (value < 0 || value > 1) std::abort();
    }
  } catch (const tt::Error&) {
  }
  return 0;
}
