// CustomOp: a user's own forward and backward kernels, joined to the graph with their meaning.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/custom/outside_calls.hpp"
#include "tinytensor/custom/probes.hpp"

namespace tinytensor {

namespace detail {

template <class T>
class CustomNode;

/// While one lives, a kernel is running: its ops build no graph, and are not remembered.
class KernelScope {
 public:
  KernelScope() = default;
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;
  ~KernelScope() { inside_kernel() = nested_; }

 private:
  NoGradGuard no_grad_;
  bool nested_ = std::exchange(inside_kernel(), true);
};

/// Notices a kernel that writes into what it should only read, and undoes the write.
class ReadOnlyWatch {
 public:
  explicit ReadOnlyWatch(std::string_view op) : op_(op) {}

  /// `tensor` is row-major. The copy catches writes through a pointer cast from const.
  void watch(std::string role, const RawTensor& tensor) {
    const bool on_host = tensor.device().is_cpu();
    watched_.push_back(
        {std::move(role), tensor, on_host ? clone(tensor) : RawTensor{}, tensor.version()});
  }

  void verify() const {
    const Watched* culprit = nullptr;
    for (const Watched& entry : watched_) {
      const std::size_t bytes = entry.copy.byte_count();
      const bool differs =
          bytes > 0 && std::memcmp(entry.tensor.data(), entry.copy.data(), bytes) != 0;
      // Not through mutable_data(): the contents are again what the graph knows.
      if (differs) std::memcpy(const_cast<void*>(entry.tensor.data()), entry.copy.data(), bytes);
      if (culprit == nullptr && (differs || entry.tensor.version() != entry.version))
        culprit = &entry;
    }
    if (culprit == nullptr) return;
    fail(op_, ": the kernel wrote into ", culprit->role,
         ", or took its mutable_data(); read through data(), and write to a new tensor");
  }

 private:
  struct Watched {
    std::string role;
    RawTensor tensor;
    RawTensor copy;
    std::uint64_t version;
  };

  std::string_view op_;
  std::vector<Watched> watched_;
};

}  // namespace detail

/// What a custom op's kernels may read. Inputs and the output are contiguous and row-major.
template <Floating T>
class Context {
 public:
  /// The number of inputs.
  [[nodiscard]] std::size_t input_count() const { return inputs_.size(); }

  /// An input; name its type unless that is `T`, as in `input<std::int64_t>(1)`.
  template <Element U = T>
  [[nodiscard]] Tensor<U> input(std::size_t index) const {
    return pick<U>(inputs_, "input ", index);
  }

  /// Keeps a tensor for the backward kernel.
  template <Element U>
  void save(const Tensor<U>& tensor) {
    detail::check(tensor.defined(), op_, ": cannot save an undefined tensor");
    saved_.push_back(detail::raw(tensor));
  }

  /// What the forward kernel saved, in the order that it did.
  template <Element U = T>
  [[nodiscard]] Tensor<U> saved(std::size_t index) const {
    return pick<U>(saved_, "saved tensor ", index);
  }

  /// The forward kernel's result.
  [[nodiscard]] Tensor<T> output() const {
    detail::check(output_.defined(), op_, ": there is no output until forward has returned");
    return output_;
  }

 private:
  friend detail::CustomNode<T>;
  Context() = default;

  template <class U>
  Tensor<U> pick(const std::vector<detail::RawTensor>& list, std::string_view what,
                 std::size_t index) const {
    detail::check(index < list.size(), op_, ": there is no ", what, index, ", only ", list.size());
    detail::check(list[index].dtype == detail::dtype_of<U>, op_, ": ", what, index, " holds ",
                  list[index].dtype, ", not ", detail::dtype_of<U>);
    return detail::typed<U>(list[index]);
  }

  std::string op_;
  std::vector<detail::RawTensor> inputs_;
  std::vector<detail::RawTensor> saved_;
  Tensor<T> output_;
};

/// An op made of the user's own kernels. Call it like any other op.
template <Floating T = float>
struct CustomOp {
  /// The name in scripts, reports and errors.
  std::string name{};
  /// What it should compute, as one PyTorch expression; `{0}`, `{1}` stand for its inputs.
  std::string torch{};
  /// Computes the result from the inputs in the context.
  std::function<Tensor<T>(Context<T>&)> forward{};
  /// Returns one gradient for each floating-point input. It may be left out if none needs one.
  std::function<std::vector<Tensor<T>>(const Context<T>&, const Tensor<T>& grad)> backward{};
  /// Python that the expression needs, such as imports and functions.
  std::string preamble{};
  /// The narrowest format that the kernels round to; it sets the bound.
  Precision precision = Precision::full;
  /// The format that the kernels keep their sums in.
  Precision accumulator = Precision::full;
  /// What the kernels round to integers, as in `{{.input = 0, .bits = 8, .block = 32}}`.
  std::vector<Quantisation> quantised{};
  /// The functions that the kernels compute roughly, as in `{{"exp", 1e-3}}`.
  std::vector<Approximation> approximate{};
  /// The values that the kernels are meant for, as in `{{.input = 0, .low = -10, .high = 10}}`.
  std::vector<InputRange> ranges{};
  /// For the library's use; leave it out.
  detail::Lifetime lifetime{};

  /// Floating-point inputs must hold `T`; others may be int64 or bool.
  template <Operand... Xs>
  requires(sizeof...(Xs) > 0 && ((OperandOf<Xs, T> || !FloatingOperand<Xs>)&&...)) auto operator()(
      const Xs&... inputs) const {
    constexpr bool tensors_only = (detail::IsTensor<Xs> && ...);
    const detail::GradModeGuard mode(is_grad_enabled() && !tensors_only);
    auto result = detail::variable<T>(detail::CustomNode<T>::run(
        *this, std::array{detail::node_of(Variable<detail::ElementOf<Xs>>(inputs))...}));
    if constexpr (tensors_only) {
      return result.value();
    } else {
      return result;
    }
  }
};

namespace detail {

template <class T>
class CustomNode final : public CustomNodeBase {
 public:
  CustomNode(const CustomOp<T>& op, Context<T> context)
      : CustomNodeBase(raw(context.output_)), op_(op), context_(std::move(context)) {
    for (const RawTensor& saved : context_.saved_) saved_stamps_.push_back(Stamp::of(saved));
  }

  static NodePtr run(const CustomOp<T>& op, std::span<const NodePtr> operands) {
    check(!op.name.empty(), "CustomOp: it needs a .name");
    check(!op.torch.empty() && op.forward, op.name, ": a CustomOp needs .torch and .forward");
    const Timed timed(op.name, "forward");
    Context<T> context = context_for(op.name, operands);
    declaration_of(op).validate(op.name, operands);
    const ReadOnlyWatch watch = watch_inputs(op.name, context);
    Tensor<T> result;
    {
      const KernelScope scope;
      result = op.forward(context);
    }
    watch.verify();
    check(result.defined(), op.name, ": forward returned an undefined tensor");
    for (RawTensor& saved : context.saved_) saved = private_copy(saved);
    context.output_ = typed<T>(private_copy(raw(result))).contiguous();
    if (!grad_mode()) {
      if (!inside_kernel()) Remembered::note(op, operands, context);
      return make_leaf(raw(context.output_));
    }
    NodePtr node(new CustomNode(op, std::move(context)));
    connect(*node, operands, adder_for<T>());
    return node;
  }

  [[nodiscard]] std::string_view op_name() const override { return op_.name; }
  [[nodiscard]] std::string torch() const override { return op_.torch; }
  [[nodiscard]] const std::string& preamble() const override { return op_.preamble; }
  [[nodiscard]] Declaration declaration() const override { return declaration_of(op_); }
  [[nodiscard]] NodePtr replay(std::span<const NodePtr> others) const override {
    return run(op_, others);
  }

  [[gnu::cold]] void probe(ProbeSet set, ProbeSink& sink) const override {
    probing::Prober(*this, sink).run(set);
  }

  void backward(const Node& self, const NodePtr& gradient,
                std::span<GradientSlot> slots) const override {
    check(op_.backward != nullptr, op_.name,
          ": an input needs a gradient, but there is no .backward");
    Backward<T> rule(self, gradient, slots);
    std::vector<std::size_t> floating;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      // The kernel may read anything, so nothing may have changed.
      static_cast<void>(rule.input(i));
      if (is_floating(inputs[i].node->value.dtype)) floating.push_back(i);
    }
    static_cast<void>(rule.output());
    const std::vector<Tensor<T>> gradients = run_backward(rule.grad.value().contiguous());
    check(gradients.size() == floating.size(), op_.name, ": backward returned ", gradients.size(),
          " gradients, but must return one for each of the ", floating.size(),
          " floating-point inputs");
    for (std::size_t i = 0; i < floating.size(); ++i) {
      if (!rule.needs(floating[i])) continue;
      check(gradients[i].defined(), op_.name,
            ": backward returned an undefined gradient for input ", floating[i]);
      rule.give_fused(floating[i], typed<T>(private_copy(raw(gradients[i]))));
    }
  }

 private:
  class Remembered;

  static Declaration declaration_of(const CustomOp<T>& op) {
    return {op.precision, op.accumulator, op.quantised, op.approximate, op.ranges};
  }

  /// A kernel may reuse a buffer of its own on its next call, while the graph still needs this.
  static RawTensor private_copy(const RawTensor& tensor) {
    const bool kept = tensor.storage.use_count() > 1 || tensor.storage->owned_bytes() == 0;
    return kept ? clone(tensor) : tensor;
  }

  static Context<T> context_for(const std::string& name, std::span<const NodePtr> operands) {
    Context<T> context;
    context.op_ = name;
    for (const NodePtr& operand : operands) {
      check(operand != nullptr, name, ": input ", context.inputs_.size(), " is undefined");
      check(operand->value.device() == operands[0]->value.device(), name,
            ": its inputs are on different devices");
      context.inputs_.push_back(contiguous(operand->value));
    }
    return context;
  }

  static ReadOnlyWatch watch_inputs(const std::string& name, const Context<T>& context) {
    ReadOnlyWatch watch(name);
    for (std::size_t i = 0; i < context.inputs_.size(); ++i) {
      watch.watch(text("input ", i), context.inputs_[i]);
    }
    return watch;
  }

  [[nodiscard]] std::vector<Tensor<T>> run_backward(const Tensor<T>& grad) const {
    ReadOnlyWatch watch = watch_inputs(op_.name, context_);
    watch.watch("its output", value);
    watch.watch("the gradient that it was given", raw(grad));
    for (std::size_t i = 0; i < saved_stamps_.size(); ++i) {
      const RawTensor& saved = context_.saved_[i];
      check(saved_stamps_[i] == Stamp::of(saved), op_.name, ": saved tensor ", i,
            " changed after forward returned");
      if (saved.is_contiguous()) watch.watch(text("saved tensor ", i), saved);
    }
    const KernelScope scope;
    std::vector<Tensor<T>> gradients = op_.backward(context_, grad);
    watch.verify();
    return gradients;
  }

  CustomOp<T> op_;
  Context<T> context_;
  std::vector<Stamp> saved_stamps_;
};

/// A call that left no node. It holds copies of the values, but only points at the kernel.
template <class T>
class CustomNode<T>::Remembered final : public OutsideCall {
 public:
  static void note(const CustomOp<T>& called, std::span<const NodePtr> operands,
                   const Context<T>& context) {
    OutsideCalls& all = outside_calls();
    const std::lock_guard lock(mutex_of(Lock::outside_calls));
    if (!all.is_news(called.name, called.torch, called.lifetime, operands)) return;
    all.calls.push_back(Shared<OutsideCall>(new Remembered(called, context, all)));
  }

  [[nodiscard]] NodePtr node() const override {
    List<NodePtr> operands;
    for (const RawTensor& input : inputs_) {
      operands.push_back(make_leaf(repeated(input, shapes[operands.size()])));
    }
    const GradModeGuard graph(true);
    if (!result.defined()) return run(stand_in_, operands);
    Context<T> context = context_for(op, operands);
    context.output_ = typed<T>(result);
    NodePtr rebuilt(new CustomNode(stand_in_, std::move(context)));
    connect(*rebuilt, operands, adder_for<T>());
    return rebuilt;
  }

  [[nodiscard]] bool can_run() const override {
    const std::lock_guard lock(life->mutex);
    return is_unchanged();
  }

 private:
  TINYTENSOR_COLD Remembered(const CustomOp<T>& called, const Context<T>& context,
                             OutsideCalls& all)
      : called_(&called),
        stand_in_{.name = called.name,
                  .torch = called.torch,
                  .preamble = called.preamble,
                  .precision = called.precision,
                  .accumulator = called.accumulator,
                  .quantised = called.quantised,
                  .approximate = called.approximate,
                  .ranges = called.ranges} {
    op = called.name;
    expression = called.torch;
    life = called.lifetime.state();
    stand_in_.forward = [this](Context<T>& other) {
      const std::lock_guard lock(life->mutex);
      check(is_unchanged(), "its CustomOp no longer exists");
      return called_->forward(other);
    };
    bool whole = true;
    for (const RawTensor& input : context.inputs_) {
      const bool admitted = all.admits(input);
      inputs_.push_back(admitted ? clone(input) : first_rows(input));
      shapes.push_back(input.shape);
      whole = whole && admitted;
    }
    result_address = context.output_.data();
    if (whole && all.admits(raw(context.output_))) result = clone(raw(context.output_));
  }

  [[nodiscard]] bool is_unchanged() const {
    return life->alive && called_->name == op && called_->torch == expression && called_->forward;
  }

  const CustomOp<T>* called_;
  /// The op's description, with a forward that calls the real one for as long as that exists.
  CustomOp<T> stand_in_;
  List<RawTensor> inputs_;
};

}  // namespace detail
}  // namespace tinytensor
