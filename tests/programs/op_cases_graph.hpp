// Runs an op case's backward pass, and checks that its graph keeps just what that reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "../cpp/read_audit.hpp"
#include "op_cases.hpp"

namespace op_cases {

/// The bytes of each leaf's gradient, after a backward pass from `result`.
template <class T>
std::vector<std::string> gradient_bytes(const tt::Variable<T>& result, const Inputs<T>& inputs) {
  tt::Generator generator(1);
  result.backward(tt::randn<T>(result.shape(), generator).to(result.device()));
  std::vector<std::string> all;
  for (const tt::Variable<T>& leaf : inputs.leaves()) {
    const std::vector<T> values =
        leaf.grad().defined() ? leaf.grad().to_vector() : std::vector<T>();
    std::string& bytes = all.emplace_back(values.size() * sizeof(T), '\0');
    if (!values.empty()) std::memcpy(bytes.data(), values.data(), bytes.size());
  }
  return all;
}

/// Throws if a backward rule would have to rebuild a value, or if a value is kept that no rule
/// reads: with all leaves learning, and with each one learning alone. It also throws unless the
/// gradients under `checkpoint`, which rebuilds everything, have the same bits.
template <class T>
void check_what_is_kept(const typename Table<T>::Case& entry, std::uint64_t seed, bool strided,
                        tt::Device device) {
  const auto build = [&](Inputs<T>& inputs) {
    tt::manual_seed(seed);
    return entry.build(inputs);
  };
  const auto audit = [&](const tt::Variable<T>& result, const std::string& learning) {
    if (!result.requires_grad()) return;
    const std::string problems = misdeclared_reads(tt::detail::node_of(result));
    if (!problems.empty())
      throw std::runtime_error(entry.name + ", with " + learning + " learning:\n" + problems);
  };

  Inputs<T> inputs(seed, strided, device);
  const tt::Variable<T> result = build(inputs);
  if (!result.requires_grad()) return;
  audit(result, "all leaves");
  for (std::size_t leaf = 0; leaf < inputs.leaves().size() && inputs.leaves().size() > 1; ++leaf) {
    Inputs<T> partly_frozen(seed, strided, device, leaf);
    audit(build(partly_frozen), "only leaf " + std::to_string(leaf));
  }

  Inputs<T> again(seed, strided, device);
  if (gradient_bytes(result, inputs) != gradient_bytes(tt::checkpoint(build, again), again)) {
    throw std::runtime_error(entry.name + ": its gradients change under checkpoint");
  }
}

}  // namespace op_cases
