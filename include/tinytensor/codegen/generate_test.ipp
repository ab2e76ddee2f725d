// Defines what generate_test.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/codegen/generate_test.hpp"
#include "tinytensor/codegen/optimizer_part.hpp"
#include "tinytensor/codegen/replace_test.hpp"
#include "tinytensor/codegen/write_test.hpp"

namespace tinytensor::detail::codegen {

TINYTENSOR_DEFINE_COLD void generate(const NodePtr& root, const GenerateTestOptions& options) {
  replace_test(options.path.native(),
               [&](std::string_view stem) { write_test(root, {}, options.probes, stem); });
}

TINYTENSOR_DEFINE_COLD void generate(const NodePtr& root, const optim::OptimizerBase& optimizer,
                                     const GenerateTestOptions& options) {
  replace_test(options.path.native(), [&](std::string_view stem) {
    const TestPart part = TestPart::of(new OptimizerPart(optimizer, options.probes));
    write_test(root, part, options.probes, stem);
  });
}

}  // namespace tinytensor::detail::codegen
