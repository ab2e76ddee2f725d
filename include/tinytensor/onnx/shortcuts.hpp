// What a run that records no graph does in place of single nodes.
//
// The graph is never rewritten. Each shortcut looks at the tensors of this run, and if they do not
// suit it, the nodes run one by one, and report whatever is wrong.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/timing.hpp"
#include "tinytensor/onnx/chain.hpp"
#include "tinytensor/onnx/spelled_layers.hpp"
#include "tinytensor/onnx/windows.hpp"

namespace tinytensor::detail::onnx {

/// The packed copies of a model's weights. Runs on several threads may share it.
class PackedStore {
 public:
  /// Empty unless it was packed from this very view, and nothing can have written to that since.
  [[nodiscard]] kernel::PackedWeights find(std::size_t slot, const RawTensor& weight,
                                           Index groups) const {
    if (weight.storage->may_change_unseen()) return {};
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(slot);
    if (found == entries_.end()) return {};
    const auto& [source, version, packed_groups, packed] = found->second;
    const bool same = source.storage == weight.storage && version == weight.version() &&
                      source.offset == weight.offset && source.shape == weight.shape &&
                      source.strides == weight.strides && packed_groups == groups;
    return same ? packed : kernel::PackedWeights{};
  }

  void keep(std::size_t slot, const RawTensor& weight, Index groups, kernel::PackedWeights packed) {
    const std::scoped_lock lock(mutex_);
    entries_[slot] = {weight, weight.version(), groups, std::move(packed)};
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
  }

 private:
  struct Entry {
    RawTensor source;
    std::uint64_t version = 0;
    Index groups = 0;
    kernel::PackedWeights packed;
  };
  std::map<std::size_t, Entry> entries_;
  mutable std::mutex mutex_;
};

template <class T>
class Shortcuts {
 public:
  Shortcuts(Run<T>& run, const Patterns& patterns, PackedStore& store)
      : run_(run), patterns_(patterns), store_(store) {}

  /// Computes the step, and perhaps some that follow it, and marks those as done.
  void try_at(const Wiring::Step& step) {
    const Operation& operation = run_.graph.operations[step.operation];
    try {
      for (const Pattern* pattern : patterns_.starting_at[step.operation]) {
        if (try_pattern(*pattern)) return;
      }
      if (operation.type == "Conv" && has_weight(step)) try_convolution(step);
      if ((operation.type == "MatMul" || operation.type == "Gemm") && has_weight(step)) {
        try_product(step);
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the node at fault throws it again
    }
  }

 private:
  using Kind = kernel::StageKind;

  /// Whether a product reads a stored weight. Borrowed memory can change unnoticed, so it is never
  /// packed.
  [[nodiscard]] bool has_weight(const Wiring::Step& step) const {
    const RawTensor* const weight = run_.real(step.inputs[1]);
    return run_.real(step.inputs[0]) != nullptr && weight != nullptr &&
           patterns_.stored[step.inputs[1]] && weight->storage->owned_bytes() > 0;
  }

  /// The slot of a convolution's or a Gemm's bias.
  [[nodiscard]] std::size_t bias_of(const Wiring::Step& step) const {
    return run_.graph.operations[step.operation].inputs.size() > 2 ? step.inputs[2] : Wiring::none;
  }

  bool try_pattern(const Pattern& pattern) {
    const std::size_t slot = pattern.slot(Letter::x);
    const RawTensor* const x = run_.real(slot);
    if (x == nullptr || x->shape.rank() == 0) return false;
    const bool attends = pattern.meaning == Meaning::attention;
    if (!attends && pattern.meaning != Meaning::layer_norm) return try_stages(pattern, *x);
    if (!run_.allows(pattern, x->shape.rank())) return false;
    const Variable<T> input = run_.slots.values[slot].template as<T>();
    const Variable<T> out = attends ? spelled_attention(run_, pattern, input)
                                    : spelled_layer_norm(run_, pattern, input);
    if (out.defined()) run_.finish(pattern.steps, node_of(out)->value, slot);
    return out.defined();
  }

  bool try_stages(const Pattern& pattern, const RawTensor& x) {
    const std::size_t slot = pattern.slot(Letter::x);
    const bool in_place =
        run_.readers[slot] == pattern.reads(slot) && is_sole_holder(run_.slots.values[slot]);
    Chain<T> chain(run_, x.shape, stride_order(x.shape, x.strides));
    // Short rows would leave lanes idle, and a few long ones would leave threads idle.
    const Index columns = chain.columns();
    if (columns < 8 || columns > 16384 || !x.is_dense() || !chain.append(pattern)) return false;
    chain.extend(patterns_);
    const Timed timed("elementwise", "forward");
    const bool own_order = x.storage->has_own_order();
    // A copy that a Reshape made of `x` must outlive this write.
    if (in_place) x.storage->make_independent();
    if (in_place && own_order) x.storage->set_own_order();
    const RawTensor out = in_place ? x : chain.allocate(own_order);
    const auto* const in = static_cast<const T*>(x.data());
    launch(Device::cpu(), kernel::Stages<T>{static_cast<T*>(out.mutable_data()), in,
                                            x.numel() / columns, columns, chain.stages()});
    run_.finish(chain.steps, out, slot);
    return true;
  }

  void try_convolution(const Wiring::Step& step) {
    const Slots inputs = run_.inputs_of(step);
    const Call<T> call = run_.call(step, inputs);
    Sliding window = kernel_window(call);
    window.settle_padding();
    const RawTensor& x = *run_.real(step.inputs[0]);
    const RawTensor& weight = *run_.real(step.inputs[1]);
    const Index groups = call.integer("group", 1);
    const Index outputs = weight.shape[0];
    const bool sequence = window.rank() == 1;
    if (window.rank() > 2 || groups < 1) return;
    if (outputs % groups != 0 || x.shape[1] != weight.shape[1] * groups) return;

    Shape positions;
    for (int d = 0; d < window.rank(); ++d) positions.push_back(window.positions(d));
    const Shape shape = joined({x.shape[0], outputs}, positions);
    check_shape("its result", shape);
    Chain<T> chain(run_, shape, sequence ? Shape{0, 2, 1} : Shape{0, 2, 3, 1});
    if (bias_of(step) != Wiring::none) {
      const RawTensor* const bias = run_.real(bias_of(step));
      if (bias == nullptr || bias->shape != Shape{outputs}) return;
      const Shape ones = filled(window.rank(), 1);
      const RawTensor column = bias->view(joined(bias->shape, ones), joined(bias->strides, ones));
      chain.add_operand(Kind::add, &column);
    }
    const auto as_images = [&](const RawTensor& t) {
      return sequence ? t.view(inserted(t.shape, 2, 1), inserted(t.strides, 2, 0)) : t;
    };
    const kernel::Window sliding{x.shape[0],
                                 plane(window.input, 1),
                                 plane(positions, 1),
                                 plane(window.size, 1),
                                 plane(window.stride, 1),
                                 plane(window.before, 0),
                                 plane(window.dilation, 1)};
    const Timed timed("conv2d", "forward");
    convolve(step, {sliding, x.shape[1], outputs, groups}, as_images(x), as_images(weight), chain);
  }

  /// A product by a matrix is a 1 x 1 convolution, which takes each row as an image of one pixel.
  void try_product(const Wiring::Step& step) {
    const Call<T> call = run_.call(step);
    const RawTensor& x = *run_.real(step.inputs[0]);
    const RawTensor& weight = *run_.real(step.inputs[1]);
    if (x.shape.rank() < 2 || weight.shape.rank() != 2 || call.flag("transA")) return;
    if (call.number("alpha", 1) != 1 || call.number("beta", 1) != 1) return;
    const int across = call.flag("transB") ? 0 : 1;
    const Index depth = x.shape[-1];
    const Index rows = x.numel() / depth;
    const Index columns = weight.shape[across];
    if (weight.shape[1 - across] != depth) return;

    const Shape shape = replaced(x.shape, -1, columns);
    Chain<T> chain(run_, shape, dimensions({}, shape.rank(), shape.size()));
    const std::size_t bias = bias_of(step);
    if (bias != Wiring::none && !chain.add_operand(Kind::add, run_.real(bias))) return;
    const Timed timed("matmul", "forward");
    convolve(step, {{rows, 1, 1, 1, 1, 0, 1}, depth, columns, 1},
             contiguous(x).view({rows, depth, 1, 1}, {depth, 1, 0, 0}),
             weight.view({columns, depth, 1, 1},
                         {weight.strides[across], weight.strides[1 - across], 0, 0}),
             chain);
  }

  void convolve(const Wiring::Step& step, const kernel::ConvolutionShape& shape, const RawTensor& x,
                const RawTensor& weight, Chain<T>& chain) {
    chain.steps.push_back(&step);
    chain.extend(patterns_);
    const RawTensor out = chain.allocate(true);
    kernel::PackedWeights packed = store_.find(step.inputs[1], weight, shape.groups);
    launch(Device::cpu(),
           kernel::PackedConvolution<T>{shape,
                                        static_cast<T*>(out.mutable_data()),
                                        {static_cast<const T*>(x.data()), x.strides},
                                        {static_cast<const T*>(weight.data()), weight.strides},
                                        &packed,
                                        chain.stages()});
    store_.keep(step.inputs[1], weight, shape.groups, std::move(packed));
    run_.finish(chain.steps, out, step.inputs[0]);
  }

  Run<T>& run_;
  const Patterns& patterns_;
  PackedStore& store_;
};

}  // namespace tinytensor::detail::onnx
