// Saves an op case as ONNX, with what it gives for other inputs than the recorded ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <tinytensor/onnx/save.hpp>
#include <vector>

#include "op_cases.hpp"

namespace op_cases {

/// Fills the folder with model.onnx and other.safetensors, or else with refusal.txt.
/// The model's inputs are the leaves that the result's graph holds.
template <class T>
void export_case(const typename Table<T>::Case& entry, std::uint64_t seed,
                 const std::filesystem::path& folder) {
  Inputs<T> recorded(seed, false, tt::Device::cpu());
  Inputs<T> other(seed, false, tt::Device::cpu());
  const tt::Variable<T> result = entry.build(recorded);
  const tt::detail::Walk walk({&tt::detail::node_of(result), 1},
                              tt::detail::Walk::Follow::everything);
  std::vector<tt::Variable<T>> inputs;
  for (std::size_t i = 0; i < recorded.leaves().size(); ++i) {
    const tt::Variable<T>& leaf = recorded.leaves()[i];
    if (walk.id(*tt::detail::node_of(leaf)) == tt::detail::Walk::absent) continue;
    inputs.push_back(leaf.named("x" + std::to_string(i)));
    other.backwards.insert(i);
  }
  std::filesystem::create_directories(folder);
  try {
    tt::onnx::save(folder / "model.onnx", result, inputs);
  } catch (const tt::Error& error) {
    std::ofstream(folder / "refusal.txt") << error.what();
    return;
  }
  tt::StateDict values{{"output", entry.build(other).value()}};
  for (const std::size_t i : other.backwards) {
    values.set("x" + std::to_string(i), other.leaves()[i].value());
  }
  tt::save_safetensors(folder / "other.safetensors", values);
}

}  // namespace op_cases
