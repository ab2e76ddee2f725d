// What the programs that test custom ops share: short names, and a few ways to build an op.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <iostream>
#include <limits>
#include <string>
#include <tinytensor.hpp>
#include <utility>
#include <vector>

namespace kernel_cases {

namespace tt = tinytensor;
using Index = std::int64_t;
using Var = tt::Variable<float>;
using Data = tt::Tensor<float>;
using Labels = tt::Tensor<Index>;
using Op = tt::CustomOp<float>;
using Context = tt::Context<float>;
using Gradients = std::vector<Data>;

constexpr float infinity = std::numeric_limits<float>::infinity();

inline Var learnt(const Data& value, const char* name = "x") {
  return Var(value, true).named(name);
}
inline Var constant(const Data& value) { return Var(value); }

inline void write(const std::string& name, const Var& root, bool probes = true) {
  generate_test(root, {.path = name + ".py", .probes = probes});
}

/// A tensor whose element `i`, in row-major order, is `element(i)`.
inline Data tabulate(const tt::Shape& shape, const std::function<float(Index)>& element) {
  Data out = tt::empty(shape);
  float* values = out.mutable_data();
  for (Index i = 0; i < out.numel(); ++i) values[i] = element(i);
  return out;
}

inline Data each(const Data& x, const std::function<float(float)>& function) {
  const Data dense = x.contiguous();
  return tabulate(x.shape(), [&](Index i) { return function(dense.data()[i]); });
}

/// An op called "kernel", with no backward.
inline Op kernel(std::string torch, std::function<Data(Context&)> forward) {
  return {.name = "kernel", .torch = std::move(torch), .forward = std::move(forward)};
}

/// Runs each group from the same seed, in the folder that the first argument names.
inline int run_groups(int argc, char** argv, std::initializer_list<void (*)()> groups) try {
  const std::filesystem::path folder = argc > 1 ? argv[1] : ".";
  std::filesystem::create_directories(folder);
  std::filesystem::current_path(folder);
  for (const auto group : groups) {
    tt::manual_seed(0);
    group();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace kernel_cases
