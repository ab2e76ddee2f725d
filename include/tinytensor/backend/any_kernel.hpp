// Carries a kernel to a back end that is compiled apart from the program, as CUDA's is.
//
// The kernel travels as its place in the list and a pointer to its arguments. The back end gets its
// type back with `visit`, which is compiled for every kernel and so notices one that is missing.
#pragma once

#include <cstddef>

#include "tinytensor/backend/kernels.hpp"

namespace tinytensor::detail {
namespace kernel {

/// Any kernel of one family.
template <class Family>
struct OneOf {
  std::size_t number;
  const void* arguments;

  /// Calls `visitor(kernel)`, with the kernel's own type.
  template <class Visitor>
  void visit(const Visitor& visitor) const {
    visit_among(Family{}, visitor);
  }

 private:
  template <class Kernel, class Visitor>
  void visit_as(const Visitor& visitor) const {
    visitor(*static_cast<const Kernel*>(arguments));
  }

  template <class... Kernels, class Visitor>
  void visit_among(TypeList<Kernels...> /*family*/, const Visitor& visitor) const {
    using Case = void (OneOf::*)(const Visitor&) const;
    static constexpr Case cases[] = {&OneOf::visit_as<Kernels, Visitor>...};
    (this->*cases[number])(visitor);
  }
};

/// Any kernel of the list.
struct AnyKernel {
  Place place;
  const void* arguments;

  /// Calls `visitor(OneOf<Family>)`, for the kernel's family.
  template <class Visitor>
  void visit(const Visitor& visitor) const {
    visit_among(Families{}, visitor);
  }

 private:
  template <class... Family, class Visitor>
  void visit_among(TypeList<Family...> /*families*/, const Visitor& visitor) const {
    std::size_t family = 0;
    ((family++ == place.family ? visitor(OneOf<Family>{place.number, arguments}) : void()), ...);
  }
};

}  // namespace kernel

using Launcher = void (*)(int device, kernel::AnyKernel job);

/// The CUDA back end sets this, with `cuda_table`, when it is linked.
TINYTENSOR_EXPORT inline constinit Launcher cuda_launcher = nullptr;

}  // namespace tinytensor::detail
