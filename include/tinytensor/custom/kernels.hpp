// A CustomOp without its element types, which is how the rest of the library sees it.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/declaration.hpp"
#include "tinytensor/custom/lifetime.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

/// Every field of a `CustomOp` but its kernels, and what its type says.
struct Declaration {
  std::string name;
  std::string torch;
  std::string preamble;
  Precision precision;
  Precision accumulator;
  List<Quantisation> quantised;
  List<Approximation> approximate;
  List<InputRange> ranges;
  InputSet updates, strided, strided_rows;
  /// For each result, what sums its gradients; null for integers. Empty for a `CustomOp<void>`.
  List<Node::Adder> adders;
};

/// What a `Context` holds.
struct KernelTensors {
  std::string_view op;
  List<RawTensor> inputs{};
  List<RawTensor> saved{};
  List<RawTensor> results{};
};

/// A forward and a backward kernel. Run them through run_kernels.hpp.
class Kernels : public Counted {
 public:
  /// Fills `tensors.results`, and may add to `tensors.saved`.
  virtual void forward(KernelTensors& tensors) const = 0;
  /// Takes a gradient for each floating-point result, and gives one for each such input.
  [[nodiscard]] virtual List<RawTensor> backward(const KernelTensors& tensors,
                                                 const List<RawTensor>& grads) const = 0;
};

/// A copy of a `CustomOp`, which all its calls share, since a graph may outlive the user's object.
struct Definition final : Counted {
  Declaration declared{};
  Shared<Kernels> kernels;
  /// Whether a backward pass other than a check's has come through one of the calls.
  std::atomic<bool> has_trained{false};
};

/// The kernels of a `CustomOp` object, with the rest of that object.
class UntypedOp : public Kernels {
 public:
  [[nodiscard]] virtual Declaration declaration() const = 0;
  /// Whether `declaration()` would be equal to `declared`. It allocates nothing.
  [[nodiscard]] virtual bool declares(const Declaration& declared) const = 0;
  /// Those of the forward and of the backward kernel.
  [[nodiscard]] virtual const Lifetime& lifetime() const = 0;
  [[nodiscard]] virtual const Lifetime& backward_lifetime() const = 0;
  /// The kernels of a copy of the object.
  [[nodiscard]] virtual Shared<Kernels> copy() const = 0;
  /// Another pointer to the same object, which is valid only while its `lifetime` lasts.
  [[nodiscard]] virtual Shared<UntypedOp> pointer() const = 0;
};

}  // namespace tinytensor::detail
