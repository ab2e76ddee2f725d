// Runs a custom op's kernels on given tensors, and checks what they return. It knows of no graph.
#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/timing.hpp"
#include "tinytensor/custom/kernel_guards.hpp"
#include "tinytensor/custom/layouts.hpp"
#include "tinytensor/custom/validation.hpp"

namespace tinytensor::detail {

/// The tensor itself if the kernel takes its layout for that input, or else a row-major copy.
inline RawTensor as_taken(const Declaration& declared, std::size_t input, const RawTensor& tensor) {
  const bool has_rows = tensor.shape.empty() || tensor.strides[-1] == 1;
  const bool taken =
      declared.strided.contains(input) || (has_rows && declared.strided_rows.contains(input));
  return taken ? tensor : contiguous(tensor);
}

/// How many of `tensors` lie in the storage of `tensor`.
inline long count_beside(const RawTensor& tensor, const List<RawTensor>& tensors) {
  long count = 0;
  for (const RawTensor& other : tensors) count += other.storage == tensor.storage ? 1 : 0;
  return count;
}

inline bool is_beside_updated(const RawTensor& tensor, const Declaration& declared,
                              const List<RawTensor>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (declared.updates.contains(i) && inputs[i].storage == tensor.storage) return true;
  }
  return false;
}

/// A kernel may return a buffer of its own and reuse it on its next call. So a tensor is copied if
/// its memory is borrowed, or has other holders than the `handles` that the call knows of.
inline void make_private(RawTensor& tensor, long handles) {
  if (tensor.storage.use_count() > handles || tensor.storage->owned_bytes() == 0) {
    tensor = clone(tensor);
  }
}

/// Returns the inputs as the kernel saw them, what it saved, and its results. Updated inputs are
/// written where they lie. A `CustomOp<void>` gets one result with no elements.
inline KernelTensors run_forward(const Declaration& declared, const Kernels& kernels,
                                 const List<RawTensor>& inputs) {
  const std::string_view op = declared.name;
  const Timed timed(op, "forward");
  validate(declared, inputs);
  KernelTensors tensors{op};
  ReadOnlyWatch watch(op);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    tensors.inputs.push_back(as_taken(declared, i, inputs[i]));
    if (!is_beside_updated(inputs[i], declared, inputs)) watch.watch("input", tensors.inputs[i], i);
  }
  const KernelScope scope;
  kernels.forward(tensors);
  watch.verify();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!declared.updates.contains(i)) continue;
    if (tensors.inputs[i].storage != inputs[i].storage) copy_into(inputs[i], tensors.inputs[i]);
    inputs[i].storage->mark_changed();
  }
  const auto handles = [&](const RawTensor& tensor) {
    return count_beside(tensor, tensors.saved) + count_beside(tensor, tensors.results);
  };
  for (RawTensor& result : tensors.results) {
    check(result.defined(), op, ": forward returned an undefined tensor");
    if (!result.is_contiguous()) result = contiguous(result);
    make_private(result, handles(result));
  }
  for (RawTensor& saved : tensors.saved) {
    const bool is_read_only_input = count_beside(saved, tensors.inputs) > 0 &&
                                    !is_beside_updated(saved, declared, tensors.inputs);
    if (!is_read_only_input) make_private(saved, handles(saved));
  }
  if (tensors.results.empty()) {
    tensors.results.push_back(RawTensor::allocate(DType::float32, {0}, inputs[0].device()));
  }
  return tensors;
}

/// `grads` has an entry for each result; an undefined one stands for zeros. Returns an entry for
/// each input, which is undefined if that holds integers or the kernel gave it nothing.
inline List<RawTensor> run_backward(const Declaration& declared, const Kernels& kernels,
                                    const KernelTensors& tensors, const List<RawTensor>& grads) {
  const std::string_view op = declared.name;
  const List<RawTensor>& inputs = tensors.inputs;
  ReadOnlyWatch watch(op);
  List<RawTensor> given;
  for (std::size_t i = 0; i < tensors.results.size(); ++i) {
    const RawTensor& result = tensors.results[i];
    watch.watch("output", result, i);
    if (!is_floating(result.dtype)) continue;
    given.push_back(grads[i].defined() ? contiguous(grads[i])
                                       : filled_with_bytes(result, result.shape, 0));
    watch.watch("the gradient of output", given.back(), i);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) watch.watch("input", inputs[i], i);
  for (std::size_t i = 0; i < tensors.saved.size(); ++i) {
    watch.watch("saved tensor", tensors.saved[i], i);
  }
  const KernelScope scope;
  List<RawTensor> returned = kernels.backward(tensors, given);
  watch.verify();

  std::size_t floating = 0;
  for (const RawTensor& input : inputs) floating += is_floating(input.dtype) ? 1 : 0;
  check(returned.size() == floating, op, ": backward returned ", returned.size(),
        " gradients, but must return one for each of the ", floating, " floating-point inputs");
  for (RawTensor& gradient : returned) {
    // The engine never writes to a gradient whose memory something else holds.
    if (!gradient.defined() || count_beside(gradient, given) > 0) continue;
    make_private(gradient, count_beside(gradient, returned));
  }
  List<RawTensor> gradients(inputs.size());
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (is_floating(inputs[i].dtype)) gradients[i] = std::move(returned[next++]);
  }
  return gradients;
}

}  // namespace tinytensor::detail
