// The GPT-2 of the examples with 124M parameters, a workload for a GPU. Dropout is off, so that
// losses can be compared.
#include "../examples/gpt2.hpp"

#include "harness.hpp"

namespace {

struct Flattened : Gpt2 {
  Flattened() : Gpt2(50257, 1024, 768, 12) { eval(); }

  Variable operator()(const tt::Tensor<std::int64_t>& tokens) const {
    return tt::flatten(Gpt2::operator()(tokens), 0, 1);
  }
};

}  // namespace

int main(int argc, char** argv) {
  tt::cuda::set_allow_tf32(std::getenv("BENCH_TF32") != nullptr);
  return bench::serve<std::int64_t>(argc, argv,
                                    [](const tt::StateDict& /*weights*/) { return Flattened(); });
}
