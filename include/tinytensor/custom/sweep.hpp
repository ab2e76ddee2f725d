// What a caller of generate_kernel_test steers it with: its options, and the Sweep.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string_view>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor {

/// The options of `generate_kernel_test`.
struct KernelTestOptions {
  /// The script. Its other files go beside it, as those of `generate_test` do.
  std::filesystem::path path = "generated/test.py";
  /// Whether to try special values too, such as zero rows, ties and large offsets.
  bool probes = true;
  /// Multiplies the number of mixed cases, and the time and the disk space that all may take.
  double effort = 1;
  /// The seconds after which one call of a kernel counts as a hang.
  double timeout = 10;
  /// Inputs start at a multiple of this many bytes, and always at one of their element's size.
  std::size_t alignment = 1;
  /// Whether to run the kernels in this process, as a debugger needs. A crash then ends it.
  bool in_process = false;
};

/// Gives an input maker the numbers of one case. A range may depend on numbers drawn before it.
class Sweep {
 public:
  /// One of `low`, `low + step` and so on, up to and including `high`.
  std::int64_t size(std::string_view name, std::int64_t low, std::int64_t high,
                    std::int64_t step = 1) {
    return draw(name, true, low, high, step, nullptr);
  }
  /// An index from 0 to `length - 1`, such as a place in a cache.
  std::int64_t position(std::string_view name, std::int64_t length) {
    return draw(name, false, 0, length - 1, 1, nullptr);
  }
  /// One of `values`. List the simplest first.
  std::int64_t choice(std::string_view name, std::initializer_list<std::int64_t> values) {
    return draw(name, false, 0, static_cast<std::int64_t>(values.size()) - 1, 1, values.begin());
  }
  /// False or true.
  bool flag(std::string_view name) { return draw(name, false, 0, 1, 1, nullptr) != 0; }
  /// Leaves this case out unless `condition` holds, as in `require(heads % groups == 0)`.
  virtual void require(bool condition) = 0;

 protected:
  ~Sweep() = default;

 private:
  /// Returns the number itself, or its entry in `table` if there is one.
  virtual std::int64_t draw(std::string_view name, bool is_size, std::int64_t low,
                            std::int64_t high, std::int64_t step, const std::int64_t* table) = 0;
};

namespace detail::sweeping {

/// The user's input maker, without its type.
struct Maker {
  void* object;
  List<NodePtr> (*call)(void* object, Sweep& sweep);
};

}  // namespace detail::sweeping
}  // namespace tinytensor
