// Shares out the list of kernels between the files that compile it for the CPU.
#pragma once

#include <concepts>

#include "tinytensor/backend/cpu/run.hpp"
#include "tinytensor/backend/launch.hpp"

namespace tinytensor::detail::kernel {

/// A file of src/. Families that share code, as all products do, share a file.
enum class SourceFile : char { products, maps, others };

template <class Family>
constexpr SourceFile file_of() {
  if (position_of<Family>(TypeList<Matmuls, Convolutions, Attentions, Recurrences, Inference>{}) !=
      not_listed) {
    return SourceFile::products;
  }
  return std::same_as<Family, Maps> ? SourceFile::maps : SourceFile::others;
}

/// Naming `run_on_cpu` for a kernel is enough to emit it; see cpu/run.hpp.
template <SourceFile File, class Family, class... Kernels>
void compile_family(TypeList<Kernels...> /*family*/) {
  if constexpr (file_of<Family>() == File) {
    [[maybe_unused]] const bool named[] = {(static_cast<void>(&run_on_cpu<Kernels>), true)...};
  }
}

template <SourceFile File, class... Family>
void compile_families(TypeList<Family...> /*families*/) {
  (compile_family<File, Family>(Family{}), ...);
}

/// Instantiating this compiles one file's kernels.
template <SourceFile File>
void compile_kernels() {
  compile_families<File>(Families{});
}

}  // namespace tinytensor::detail::kernel
