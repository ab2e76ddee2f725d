// Defines what generate_kernel_test.hpp declares.
#pragma once

#include <bit>
#include <string_view>

#include "tinytensor/codegen/replace_test.hpp"
#include "tinytensor/custom/generate_kernel_test.hpp"
#include "tinytensor/custom/sweep/sweep_file.hpp"
#include "tinytensor/custom/sweep/sweeper.hpp"

namespace tinytensor::detail::sweeping {

template <class>
void generate(const UntypedOp& op, bool has_backward, Maker maker,
              const KernelTestOptions& options) {
  codegen::replace_test(options.path.native(), [&](std::string_view stem) {
    check(options.effort > 0 && options.effort <= 1000, "generate_kernel_test: .effort is ",
          options.effort, ", and must be above 0 and at most 1000");
    check(options.timeout > 0 && options.timeout <= 1e6, "generate_kernel_test: .timeout is ",
          options.timeout, ", and must be above 0 and at most a million seconds");
    check(std::has_single_bit(options.alignment) && options.alignment <= 256,
          "generate_kernel_test: .alignment is ", options.alignment,
          ", and must be a power of two up to 256");
    const codegen::GeneratorGuard generator;
    const GradModeGuard gradients(true);
    const Subject subject{definition_of(op), has_backward, options};
    write_sweep(subject, Sweeper<>(subject, maker).run(), stem);
  });
}

}  // namespace tinytensor::detail::sweeping
