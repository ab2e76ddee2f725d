// Runs each distinct op again on random inputs, since one batch hides many faults.
// A custom op draws its own probes (ops/custom/probes.hpp); this file decides which calls get them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>

#include "tinytensor/codegen/record_file.hpp"

namespace tinytensor::detail::codegen {

class Prober final : GradientObserver, ProbeSink {
 public:
  Prober(Recording& recording, RecordFile& record, Noise& noise)
      : recording_(recording), record_(record), noise_(noise) {}

  /// Adds probes to the first node of each distinct op and set of attributes.
  TINYTENSOR_COLD void probe_all() {
    const GradModeGuard gradients(true);
    for (RecordedNode& entry : recording_.nodes()) {
      if (entry.node->is_leaf() || entry.node->value.numel() == 0) continue;
      entry_ = &entry;
      if (const CustomNodeBase* custom = as_custom(entry)) {
        probe_custom(*custom);
        continue;
      }
      const bool view = entry.node->value.storage == entry.node->inputs[0].node->value.storage;
      if (!view && is_new(entry, "scales", false)) probe_scales(entry);
      if (adds_terms(entry) && elements(*entry.node) <= most_for_signs &&
          is_new(entry, "signs", true)) {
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
  static constexpr std::size_t most_with_all_probes = 6;
  static constexpr Index small_enough = Index{1} << 10U;
  static constexpr Index most_for_scales = Index{1} << 20U;
  static constexpr Index most_for_signs = Index{1} << 24U;

  // A probe's shapes are the recorded ones, or have each size above 8 mapped to one from 5 to 8.
  // One size may be spared, since attributes can depend on it.
  static constexpr Index as_recorded = -1;
  static constexpr Index smallest_shrunk = 5;

  static Shape shrunk(Shape shape, Index spared) {
    for (int d = 0; d < shape.rank() && spared != as_recorded; ++d) {
      if (shape[d] > 8 && shape[d] != spared) shape[d] = smallest_shrunk + shape[d] % 7 % 4;
    }
    return shape;
  }

  static Index elements(const Node& node) {
    Index count = node.value.numel();
    for (const Edge& edge : node.inputs) count += edge.node->value.numel();
    return count;
  }

  /// Whether the op or its gradient may be a long sum.
  [[nodiscard]] static bool adds_terms(const RecordedNode& entry) {
    const std::string_view op = entry.node->op_name();
    if (is_among(op, " sum mean matmul linear ") || op.starts_with("conv")) return true;
    if (!is_among(op, " add sub mul expand repeat ")) return false;
    bool broadcast = false;
    for (const Edge& edge : entry.node->inputs) {
      const Index count = edge.node->value.numel();
      broadcast |= edge.node->requires_grad() && count * small_enough <= entry.node->value.numel();
    }
    return broadcast;
  }

  /// What two nodes must share for the probes of one to speak for the other.
  TINYTENSOR_COLD static std::string variant(const RecordedNode& entry, bool by_shape) {
    std::string key = text(entry.node->op_name(), ' ', entry.expression, ' ', entry.preamble);
    for (const Edge& edge : entry.node->inputs) {
      const RawTensor& value = edge.node->value;
      key += text(' ', value.dtype, ' ', value.device(), edge.node->requires_grad() ? "+" : "-");
      key += by_shape ? text(value.shape) : text(value.shape.rank());
    }
    return key;
  }

  TINYTENSOR_COLD bool is_new(const RecordedNode& entry, const char* family, bool by_shape) {
    return seen_[text(family, ' ', variant(entry, by_shape))]++ == 0 &&
           seen_[text(family, ' ', entry.node->op_name())]++ < most_variants_of_an_op;
  }

  /// The first call of an op gets all the probes, and so does one that is twice as large as those
  /// before it. Calls of other shapes get the basic ones, and another expression at least one.
  TINYTENSOR_COLD void probe_custom(const CustomNodeBase& node) {
    if (!entry_->can_run || seen_[text("custom ", variant(*entry_, true))]++ > 0) return;
    std::size_t& largest = seen_[text("largest ", variant(*entry_, false))];
    const auto size = static_cast<std::size_t>(elements(node));
    const bool first = largest == 0;
    const bool grown = size >= 2 * largest;
    if (grown) largest = size;
    if (grown && seen_[text("all ", node.op_name())]++ < most_with_all_probes) {
      node.probe(ProbeSet::all, *this);
    } else if (seen_[text("basic ", node.op_name())]++ < most_variants_of_an_op ||
               (grown && !first)) {
      node.probe(ProbeSet::basic, *this);
    } else if (first) {
      node.probe(ProbeSet::one, *this);
    }
  }

  [[gnu::cold]] void take(Probe&& probe) override {
    if (!probe.value) return entry_->refused_probes.push_back({probe.kind, probe.error});
    Run run{probe.kind, {}, probe.value, probe.grad};
    for (std::size_t i = 0; i < probe.inputs.size(); ++i) {
      run.uses.push_back({probe.inputs[i], probe.shares[i], nullptr});
    }
    record_.add_probe(*entry_, run);
  }

  TINYTENSOR_COLD void probe_scales(RecordedNode& entry) {
    constexpr std::array<Inputs, 3> scales{
        {{"scale 1", 1}, {"scale 0.001", 1e-3}, {"scale 100", 100}}};
    const Index count = elements(*entry.node);
    const Shape first = entry.node->inputs[0].node->value.shape;
    const Index last = first.rank() > 0 ? first[-1] : 0;
    const Index channels = first.rank() > 1 ? first[1] : 0;
    for (const Index spared : {Index{0}, last, channels, as_recorded}) {
      const bool allowed = spared == as_recorded ? count <= most_for_scales : count > small_enough;
      if (!allowed || !probe(entry, scales[0], spared)) continue;
      probe(entry, scales[1], spared);
      probe(entry, scales[2], spared);
      return;
    }
  }

  /// Returns false if the op refused the inputs.
  TINYTENSOR_COLD bool probe(RecordedNode& entry, Inputs inputs, Index spared) {
    Run run;
    run.probe = inputs.kind;
    run.uses = List<Use>(entry.inputs.size());
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      const Node& original = *recording_.input(entry, i).node;
      run.uses[i].value = make_leaf(draw(original, shrunk(original.value.shape, spared), inputs));
      run.uses[i].value->add = original.add;
    }
    List<NodePtr> operands(entry.operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i)
      operands[i] = run.uses[entry.operands[i]].value;
    try {
      const NodePtr result = entry.node->replay(operands);
      const RawTensor& value = result->value;
      run.value = result;
      run.keep_effects(*result, entry.operands);
      if (result->requires_grad()) {
        const auto kind = inputs.scale == 0 ? Noise::Kind::signs : Noise::Kind::any;
        run.grad = make_leaf(noise_.like(value, value.shape, kind));
        run_ = &run;
        observe_backward(result, run.grad->value, *this);
      }
    } catch (const std::exception&) {
      return false;
    }
    record_.add_probe(entry, run);
    return true;
  }

  TINYTENSOR_COLD RawTensor draw(const Node& original, const Shape& shape, Inputs inputs) {
    const RawTensor& value = original.value;
    const bool floating = is_floating(value.dtype);
    if (!floating && shape == value.shape) return value;
    if (value.dtype == DType::int64) return smaller_indices(value, shape);
    if (!floating) return noise_.like(value, shape);

    bool positive = true;
    const RawTensor host = on_host(value);
    for (Index i = 0, count = host.numel(); i < count && positive; ++i) {
      positive = value.dtype == DType::float32 ? static_cast<const float*>(host.data())[i] >= 0
                                               : static_cast<const double*>(host.data())[i] >= 0;
    }
    if (inputs.scale == 0) return noise_.like(value, shape, Noise::Kind::signs);
    const auto kind = positive ? Noise::Kind::positive : Noise::Kind::any;
    return noise_.like(value, shape, kind, inputs.scale);
  }

  /// Indices that were valid before shrinking, made valid after it.
  [[gnu::cold]] static RawTensor smaller_indices(const RawTensor& indices, const Shape& shape) {
    const RawTensor host = on_host(indices);
    const RawTensor smaller = RawTensor::allocate(DType::int64, shape, Device::cpu());
    for (Index i = 0; i < smaller.numel(); ++i) {
      const std::int64_t index = static_cast<const std::int64_t*>(host.data())[i];
      static_cast<std::int64_t*>(smaller.mutable_data())[i] =
          index < 0 ? index : index % smallest_shrunk;
    }
    return to_device(smaller, indices.device());
  }

  void on_gradient(const Node& node, const NodePtr& gradient) override {
    // The engine reaches a list's leaves from the last to the first, so the search goes on from
    // where it ended.
    List<Use>& uses = run_->uses;
    for (std::size_t tried = 0; node.is_leaf() && tried < uses.size(); ++tried) {
      found_ = (found_ + uses.size() - 1) % uses.size();
      if (uses[found_].value.get() != &node) continue;
      uses[found_].share = gradient;
      return;
    }
  }

  Recording& recording_;
  RecordFile& record_;
  Noise& noise_;
  Tally seen_;
  Run* run_ = nullptr;
  std::size_t found_ = 0;
  RecordedNode* entry_ = nullptr;
};

}  // namespace tinytensor::detail::codegen
