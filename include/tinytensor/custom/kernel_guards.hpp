// What surrounds each run of a user's kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/grad_mode.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

/// Whether this thread is running a custom op's kernel. Ops that a kernel calls are part of it.
TINYTENSOR_EXPORT inline bool& inside_kernel() {
  static thread_local bool inside = false;
  return inside;
}

/// While one lives, a kernel is running: its ops build no graph, and are not remembered.
class KernelScope {
 public:
  KernelScope() = default;
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;
  ~KernelScope() { inside_kernel() = nested_; }

 private:
  NoGradGuard no_grad_;
  bool nested_ = std::exchange(inside_kernel(), true);
};

/// Notices a kernel that writes into what it should only read, and undoes the write.
class ReadOnlyWatch {
 public:
  explicit ReadOnlyWatch(std::string_view op) : op_(op) {}

  /// `tensor` is row-major. The copy catches writes through a pointer cast from const.
  void watch(std::string role, const RawTensor& tensor) {
    const bool on_host = tensor.device().is_cpu();
    watched_.push_back(
        {std::move(role), tensor, on_host ? clone(tensor) : RawTensor{}, tensor.version()});
  }

  void verify() const {
    const Watched* culprit = nullptr;
    for (const Watched& entry : watched_) {
      const std::size_t bytes = entry.copy.byte_count();
      const bool differs =
          bytes > 0 && std::memcmp(entry.tensor.data(), entry.copy.data(), bytes) != 0;
      // mutable_data() would count as a change, but this restores what the graph knows.
      if (differs) std::memcpy(const_cast<void*>(entry.tensor.data()), entry.copy.data(), bytes);
      if (culprit == nullptr && (differs || entry.tensor.version() != entry.version))
        culprit = &entry;
    }
    if (culprit == nullptr) return;
    fail(op_, ": the kernel wrote into ", culprit->role,
         ", or took its mutable_data(); read through data(), and write to a new tensor");
  }

 private:
  struct Watched {
    std::string role;
    RawTensor tensor;
    RawTensor copy;
    std::uint64_t version;
  };

  std::string_view op_;
  List<Watched> watched_;
};

}  // namespace tinytensor::detail
