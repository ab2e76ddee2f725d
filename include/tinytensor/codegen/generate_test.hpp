// generate_test: writes a graph as a script with which PyTorch checks every value and gradient.
#pragma once

#include <filesystem>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/codegen/stem_suffix.hpp"
#include "tinytensor/optim/optimizer.hpp"

namespace tinytensor {

/// The options of `generate_test`.
struct GenerateTestOptions {
  /// The script. Its record (`.safetensors`), its picture (`.dot`) and the checker go beside it.
  /// If a file of one of these names is not from an earlier call, `generate_test` throws.
  std::filesystem::path path = "generated/test.py";
  /// Whether to run each distinct op on random inputs too, which finds what one batch hides.
  bool probes = true;
};

namespace detail::codegen {

void generate(const NodePtr& root, const GenerateTestOptions& options);
void generate(const NodePtr& root, const optim::OptimizerBase& optimizer,
              const GenerateTestOptions& options);

}  // namespace detail::codegen

/// Writes a Python script that checks every value and gradient of `loss`'s graph against PyTorch.
/// Call it before or after `backward()`, but before the weights change. It changes nothing.
/// Values that the graph has freed are computed again, and it throws if they come out differently.
template <Element T>
void generate_test(const Variable<T>& loss, const GenerateTestOptions& options = {}) {
  detail::codegen::generate(detail::node_of(loss), options);
}

/// Also checks the step that `optimizer` is about to take, so call it after `backward()`.
template <Element T>
void generate_test(const Variable<T>& loss, const optim::OptimizerBase& optimizer,
                   const GenerateTestOptions& options = {}) {
  detail::codegen::generate(detail::node_of(loss), optimizer, options);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/codegen/generate_test.ipp"
#endif
