// Runs each distinct built-in op again on random inputs, since one batch hides many faults.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>

#include "tinytensor/core/list.hpp"
#include "tinytensor/record/noise.hpp"
#include "tinytensor/record/record_file.hpp"

namespace tinytensor::detail::record {

/// The elements of an op's inputs and result together.
TINYTENSOR_COLD inline Index elements_of_call(const Node& node) {
  Index count = node.value.shape.numel();
  for (const Edge& edge : node.inputs) count += edge.node->value.shape.numel();
  return count;
}

/// What two calls must have in common for the probes of one to stand for the other.
TINYTENSOR_COLD inline std::string variant_of(const Node& node, bool by_shape) {
  std::string key = text(node.op_name(), ' ', node.torch());
  for (const Edge& edge : node.inputs) {
    const Node& input = *edge.node;
    key += text(' ', input.value.dtype, ' ', input.device(), input.requires_grad() ? "+" : "-");
    key += by_shape ? text(input.value.shape) : text(input.value.shape.rank());
  }
  return key;
}

/// Notes what the probes of a node's consumers need to know of its value, which may be freed next.
TINYTENSOR_COLD inline void note_for_probes(RecordedNode& entry, const RawTensor& value) {
  if (!is_floating(value.dtype)) {
    entry.integers = make_leaf(value);
    return;
  }
  const RawTensor host = to_device(value, Device::cpu());
  const RawTensor dense = host.is_dense() ? host : contiguous(host);
  const void* data = dense.data();
  entry.has_negatives = false;
  for (Index i = 0, count = dense.numel(); i < count && !entry.has_negatives; ++i) {
    entry.has_negatives = !(read_element(dense.dtype, data, i) >= 0);  // NaN counts too
  }
}

/// Probes the first call of each variant of an op. Custom ops have their own, in custom/probes/.
class Prober final : GradientObserver {
 public:
  Prober(const Recording& recording, RecordFile& record, Noise& noise)
      : recording_(recording), record_(record), noise_(noise) {}

  TINYTENSOR_COLD void probe_all() {
    const GradModeGuard gradients(true);
    for (const RecordedNode& entry : recording_.nodes()) {
      const Node& node = *entry.node;
      if (node.is_leaf() || node.type == OpType::custom || node.value.shape.numel() == 0) continue;
      if (!node.is_view && is_new(node, "scales", false)) probe_scales(entry);
      if (has_long_sums(node) && elements_of_call(node) <= most_for_signs &&
          is_new(node, "signs", true)) {
        probe(entry, {"signs", 0}, as_recorded);
      }
    }
  }

 private:
  struct Inputs {
    const char* kind;
    double scale;  // 0 for inputs of 1 and -1
  };

  // Limits that keep a record within a few times the size of the graph's own tensors.
  static constexpr std::size_t most_variants_of_an_op = 32;
  static constexpr Index small_enough = Index{1} << 10U;
  static constexpr Index most_for_scales = Index{1} << 20U;
  static constexpr Index most_for_signs = Index{1} << 24U;

  static constexpr Index as_recorded = -1;
  static constexpr Index smallest_shrunk = 5;

  /// Maps each size above 8 to one from 5 to 8, equal sizes alike. The size `fixed` stays, since an
  /// attribute such as a norm's shape may name it. With `as_recorded` they all stay.
  static Shape shrunk(Shape shape, Index fixed) {
    for (int d = 0; d < shape.rank() && fixed != as_recorded; ++d) {
      if (shape[d] > 8 && shape[d] != fixed) shape[d] = smallest_shrunk + shape[d] % 7 % 4;
    }
    return shape;
  }

  /// Whether this call, or its backward rule, adds up many terms.
  TINYTENSOR_COLD static bool has_long_sums(const Node& node) {
    const Sums sums = node.traits().sums;
    if (sums != Sums::when_broadcast) return sums == Sums::always;
    for (const Edge& edge : node.inputs) {
      const Index count = edge.node->value.shape.numel();
      if (edge.node->requires_grad() && count * small_enough <= node.value.shape.numel())
        return true;
    }
    return false;
  }

  TINYTENSOR_COLD bool is_new(const Node& node, const char* family, bool by_shape) {
    return seen_[text(family, ' ', variant_of(node, by_shape))]++ == 0 &&
           seen_[text(family, ' ', node.op_name())]++ < most_variants_of_an_op;
  }

  /// Takes the smallest shapes that the op accepts.
  TINYTENSOR_COLD void probe_scales(const RecordedNode& entry) {
    constexpr std::array<Inputs, 3> scales{
        {{"scale 1", 1}, {"scale 0.001", 1e-3}, {"scale 100", 100}}};
    const Index count = elements_of_call(*entry.node);
    const Shape first = entry.node->inputs[0].node->value.shape;
    const Index last = first.rank() > 0 ? first[-1] : 0;
    const Index channels = first.rank() > 1 ? first[1] : 0;
    for (const Index fixed : {Index{0}, last, channels, as_recorded}) {
      const bool allowed = fixed == as_recorded ? count <= most_for_scales : count > small_enough;
      if (!allowed || !probe(entry, scales[0], fixed)) continue;
      probe(entry, scales[1], fixed);
      probe(entry, scales[2], fixed);
      return;
    }
  }

  /// Returns false if the op refused the inputs.
  TINYTENSOR_COLD bool probe(const RecordedNode& entry, Inputs inputs, Index fixed) {
    Probe run{inputs.kind};
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      const RecordedNode& input = recording_.input(entry, i);
      run.inputs.push_back(make_leaf(draw(input, shrunk(input.node->value.shape, fixed), inputs)));
      run.inputs[i]->add = input.node->add;
      run.shares.push_back(nullptr);
    }
    List<NodePtr> operands;
    for (const std::size_t i : entry.operands) operands.push_back(run.inputs[i]);
    try {
      run.value = entry.node->replay(operands);
      if (run.value->requires_grad()) {
        const auto kind = inputs.scale == 0 ? Noise::Kind::signs : Noise::Kind::any;
        run.grad = make_leaf(noise_.like(*run.value, run.value->value.shape, kind));
        running_ = &run;
        observe_backward(run.value, run.grad->value, *this);
      }
    } catch (const std::exception&) {
      return false;
    }
    run.after = inputs_after(entry, *run.value);
    record_.add_probe(entry, run);
    return true;
  }

  TINYTENSOR_COLD RawTensor draw(const RecordedNode& input, const Shape& shape, Inputs inputs) {
    if (input.integers) {
      const RawTensor& recorded = input.integers->value;
      if (shape == recorded.shape) return recorded;
      if (recorded.dtype == DType::boolean) return noise_.like(*input.node, shape);
      return smaller_indices(recorded, shape);
    }
    if (inputs.scale == 0) return noise_.like(*input.node, shape, Noise::Kind::signs);
    const auto kind = input.has_negatives ? Noise::Kind::any : Noise::Kind::positive;
    return noise_.like(*input.node, shape, kind, inputs.scale);
  }

  /// Indices that were valid before shrinking, made valid after it.
  TINYTENSOR_COLD static RawTensor smaller_indices(const RawTensor& indices, const Shape& shape) {
    const RawTensor host = on_host(indices);
    const RawTensor smaller = RawTensor::allocate(host.dtype, shape, Device::cpu());
    for (Index i = 0; i < smaller.numel(); ++i) {
      const double index = read_element(host.dtype, host.data(), i);
      write_element(host.dtype, smaller.mutable_data(), i,
                    index < 0 ? index : std::fmod(index, smallest_shrunk));
    }
    return to_device(smaller, indices.device());
  }

  TINYTENSOR_COLD void on_gradient(const Node& node, const NodePtr& gradient) override {
    // The engine reaches the inputs of a `cat` from the last to the first, so the search goes on
    // backwards from the last one found.
    const std::size_t count = running_->inputs.size();
    for (std::size_t tried = 0; node.is_leaf() && tried < count; ++tried) {
      last_found_ = (last_found_ + count - 1) % count;
      if (running_->inputs[last_found_].get() != &node) continue;
      running_->shares[last_found_] = gradient;
      return;
    }
  }

  const Recording& recording_;
  RecordFile& record_;
  Noise& noise_;
  Tally seen_;
  Probe* running_ = nullptr;
  std::size_t last_found_ = 0;
};

}  // namespace tinytensor::detail::record
