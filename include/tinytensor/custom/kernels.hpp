// A CustomOp without its element type, which is how the rest of the library sees it.
#pragma once

#include <cstddef>
#include <string>

#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/declaration.hpp"
#include "tinytensor/custom/lifetime.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

/// Every field of a `CustomOp` but its kernels.
struct Declaration {
  std::string name;
  std::string torch;
  std::string preamble;
  Precision precision;
  Precision accumulator;
  List<Quantisation> quantised;
  List<Approximation> approximate;
  List<InputRange> ranges;
};

/// What a `Context` holds.
struct KernelTensors {
  std::string op;
  List<RawTensor> inputs;
  List<RawTensor> saved;
  RawTensor output;
};

/// A forward and a backward kernel.
class Kernels : public Counted {
 public:
  /// Returns the result, and may add to `tensors.saved`.
  virtual RawTensor forward(KernelTensors& tensors) const = 0;
  [[nodiscard]] virtual List<RawTensor> backward(const KernelTensors& tensors,
                                                 const RawTensor& grad) const = 0;
  /// The same kernels for a node to own, since the graph may outlive the user's `CustomOp`.
  [[nodiscard]] virtual Shared<Kernels> copy() const = 0;
};

/// The kernels of a `CustomOp` object, with the rest of that object.
class UntypedOp : public Kernels {
 public:
  [[nodiscard]] virtual Declaration declaration() const = 0;
  [[nodiscard]] virtual const Lifetime& lifetime() const = 0;
  /// Another pointer to the same object, which is valid only while its `lifetime` lasts.
  [[nodiscard]] virtual Shared<UntypedOp> pointer() const = 0;
};

}  // namespace tinytensor::detail
