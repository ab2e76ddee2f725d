// Whatever the bytes, load_npy gives no more elements than the file has bytes, or throws an Error.
#include <tinytensor/io/npy.hpp>

#include "input_file.hpp"

namespace tt = tinytensor;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto path = input_file("input.npy", data, size);
  try {
    if (tt::load_npy<double>(path).to_vector().size() > size) std::abort();
    if (tt::load_npy<std::int64_t>(path).to_vector().size() > size) std::abort();
  } catch (const tt::Error&) {
  }
  return 0;
}
