// What surrounds each run of a user's kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/grad_mode.hpp"
#include "tinytensor/core/autocast_mode.hpp"
#include "tinytensor/core/error.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/layouts.hpp"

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
  AutocastModeGuard no_autocast_{false};
  bool nested_ = std::exchange(inside_kernel(), true);
};

/// Whether this thread runs kernels for a check, which can afford to copy and compare tensors.
TINYTENSOR_EXPORT inline bool& checking_kernels() {
  static thread_local bool checking = false;
  return checking;
}

/// While one lives, `checking_kernels()` is true.
class CheckScope {
 public:
  CheckScope() = default;
  CheckScope(const CheckScope&) = delete;
  CheckScope& operator=(const CheckScope&) = delete;
  ~CheckScope() { checking_kernels() = nested_; }

 private:
  bool nested_ = std::exchange(checking_kernels(), true);
};

/// A kernel wrote where it must not. Unlike other errors, this is a fault on a probe too.
class WrongWrite final : public Error {
 public:
  using Error::Error;
};

/// Notices a kernel that writes into what it should only read. Training sees only whether it took
/// `mutable_data()`. A check also sees a write through a pointer cast from const, and undoes it.
class ReadOnlyWatch {
 public:
  explicit ReadOnlyWatch(std::string_view op) : op_(op) {}

  void watch(const char* role, const RawTensor& tensor, std::size_t index) {
    if (!tensor.defined()) return;
    watched_.push_back(
        {role, index, tensor, checking_kernels() ? clone(tensor) : RawTensor{}, tensor.version()});
  }

  void verify() const {
    const Watched* culprit = nullptr;
    for (const Watched& entry : watched_) {
      const bool differs = entry.copy.defined() && !hold_equal_bytes(entry.tensor, entry.copy);
      // This restores what the graph knows, so it must not count as a change.
      if (differs) copy_into(alias_of(entry.tensor), entry.copy);
      if (culprit == nullptr && (differs || entry.tensor.version() != entry.version))
        culprit = &entry;
    }
    if (culprit != nullptr) refuse(*culprit);
  }

 private:
  struct Watched {
    const char* role;
    std::size_t index;
    RawTensor tensor;
    RawTensor copy;
    std::uint64_t version;
  };

  [[noreturn]] TINYTENSOR_COLD void refuse(const Watched& culprit) const {
    throw WrongWrite(text(op_, ": the kernel wrote into ", culprit.role, ' ', culprit.index,
                          ", or took its mutable_data(); read through data() and write to a new ",
                          "tensor, or list an input that forward changes in .updates"));
  }

  std::string_view op_;
  List<Watched> watched_;
};

}  // namespace tinytensor::detail
