// Modules that hold other modules: Sequential and ModuleList.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinytensor/core/list.hpp"
#include "tinytensor/nn/module.hpp"

namespace tinytensor {
namespace detail {

template <class Layer, class Input, class T>
concept LayerOn = requires(Layer layer, const Input& input) {
  { layer(input) } -> std::convertible_to<Variable<T>>;
};

/// Notes that a `Sequential` is new, or has just run. A script names a parameter by its path in
/// those that made the graph.
void note_not_run(const nn::ModuleBase& sequential);
void note_run(const nn::ModuleBase& sequential);

/// While it lives, a module that runs must be part of the same model as `sequential`.
class FunctionLayerScope {
 public:
  TINYTENSOR_DEFINE explicit FunctionLayerScope(const nn::ModuleBase& sequential);
  FunctionLayerScope(const FunctionLayerScope&) = delete;
  FunctionLayerScope& operator=(const FunctionLayerScope&) = delete;
  TINYTENSOR_DEFINE ~FunctionLayerScope();

 private:
  const ModuleState* before_;
};

/// A layer of any class: a module, or a function.
template <class Input, class T>
struct AnyLayer : Counted {
  virtual Variable<T> operator()(const Input& input, const nn::ModuleBase& sequential) = 0;
  /// Null for a function.
  virtual nn::ModuleBase* module() = 0;
};

template <class Layer, class Input, class T>
struct LayerOf final : AnyLayer<Input, T> {
  explicit LayerOf(Layer held) : layer(std::move(held)) {}
  Variable<T> operator()(const Input& input,
                         [[maybe_unused]] const nn::ModuleBase& sequential) override {
    if constexpr (std::derived_from<Layer, nn::ModuleBase>) {
      return layer(input);
    } else {
      const FunctionLayerScope scope(sequential);
      return layer(input);
    }
  }
  nn::ModuleBase* module() override {
    if constexpr (std::derived_from<Layer, nn::ModuleBase>) {
      return &layer;
    } else {
      return nullptr;
    }
  }
  Layer layer;
};

/// A position among `size` items; a negative index counts from the end. `owner` is for the error.
template <class Size>
Size position_among(const char* owner, Index index, Size size) {
  const auto count = static_cast<Index>(size);
  check(index >= -count && index < count, owner, ": index ", index, " is out of range for ", count,
        " modules");
  return static_cast<Size>(index < 0 ? index + count : index);
}

}  // namespace detail

namespace nn {

/// Applies layers in turn. A layer is a module or any function of one Variable; the first may
/// take indices, as Embedding does. A function that uses a module from outside the model throws,
/// since that module would neither learn nor be saved.
template <Floating T = float>
class Sequential : public Module<T> {
 public:
  /// An empty one, which passes its input on.
  Sequential();
  /// A copy shares the layers. There is no move, so a Sequential that is moved from stays whole.
  Sequential(const Sequential&) = default;
  /// Shares the other's layers.
  Sequential& operator=(const Sequential&) = default;
  ~Sequential() override = default;

  /// Adds each layer as `push_back` does, named by its position.
  template <class First, class... Rest>
  requires(sizeof...(Rest) > 0 || !std::derived_from<First, Sequential>)  //
      explicit Sequential(const First& first, const Rest&... rest)
      : Sequential() {
    push_back(first);
    (push_back(rest), ...);
  }

  /// Adds a last layer, named by its position.
  template <class Layer>
  void push_back(const Layer& layer) {
    push_back(detail::text(size()), layer);
  }

  /// Adds a last layer under a name of your own.
  template <class Layer>
  void push_back(const std::string& name, Layer layer) {
    constexpr bool takes_values = detail::LayerOn<Layer, Variable<T>, T>;
    if constexpr (!takes_values) {
      static_assert(detail::LayerOn<Layer, Indices, T>,
                    "a layer must map a Variable to a Variable");
      detail::check(size() == 0, "Sequential: only the first layer can take indices");
    }
    using Input = std::conditional_t<takes_values, Variable<T>, Indices>;
    auto* const held = new detail::LayerOf<Layer, Input, T>(std::move(layer));
    Step<Input> step(held);
    if constexpr (std::derived_from<Layer, ModuleBase>) {
      detail::ModuleAccess::handle(*this).add_member_child(
          name, detail::ModuleAccess::handle(held->layer), nullptr, layers_->bindings);
    }
    if constexpr (takes_values) {
      add(std::move(step));
    } else {
      layers_->on_indices = std::move(step);
    }
  }

  /// `push_back(layer)`, under PyTorch's name.
  template <class Layer>
  void append(const Layer& layer) {
    push_back(layer);
  }

  /// `push_back(name, layer)`, under PyTorch's name.
  template <class Layer>
  void add_module(const std::string& name, Layer layer) {
    push_back(name, std::move(layer));
  }

  /// The number of layers.
  [[nodiscard]] std::size_t size() const {
    return layers_->on_values.size() + (layers_->on_indices ? 1 : 0);
  }

  /// One of the layers. It is valid for as long as the Sequential is.
  class Item {
   public:
    /// Applies this layer alone.
    Variable<T> operator()(const Variable<T>& x) const { return call_held(on_values(), x); }
    /// The same, for a first layer that takes indices.
    Variable<T> operator()(const Tensor<std::int64_t>& x) const {
      return call_held(on_indices(), x);
    }

    /// The layer if it is a `Layer`, and otherwise null: Python's `isinstance`.
    template <class Layer>
    [[nodiscard]] Layer* as() const {
      const ModuleBase* const held = on_values() ? on_values()->module() : on_indices()->module();
      return held ? dynamic_cast<Layer*>(&detail::ModuleAccess::unwrapped(*held)) : nullptr;
    }

   private:
    friend Sequential;
    Item(const Sequential& owner, std::size_t place) : owner_(&owner), place_(place) {}

    // One of these two is null.
    [[nodiscard]] detail::AnyLayer<Tensor<std::int64_t>, T>* on_indices() const {
      return place_ == 0 ? owner_->layers_->on_indices.get() : nullptr;
    }
    [[nodiscard]] detail::AnyLayer<Variable<T>, T>* on_values() const {
      const auto& layers = *owner_->layers_;
      return on_indices() ? nullptr : layers.on_values[place_ - (layers.on_indices ? 1 : 0)].get();
    }

    template <class Input>
    Variable<T> call_held(detail::AnyLayer<Input, T>* layer, const Input& x) const {
      detail::check(layer != nullptr, "Sequential: layer ", place_,
                    on_indices() ? " takes" : " does not take", " int64 indices");
      Variable<T> result = (*layer)(x, *owner_);
      detail::note_run(*owner_);
      return result;
    }

    const Sequential* owner_;
    std::size_t place_;
  };

  /// Steps through the layers.
  class Iterator {
   public:
    /// The layer that it points at.
    Item operator*() const { return (*owner_)[place_]; }
    /// Moves on to the next.
    Iterator& operator++() {
      ++place_;
      return *this;
    }
    /// Whether both point at the same place.
    bool operator==(const Iterator&) const = default;

   private:
    friend Sequential;
    Iterator(const Sequential& owner, std::size_t place) : owner_(&owner), place_(place) {}

    const Sequential* owner_;
    std::size_t place_;
  };

  /// The layer at a position; a negative one counts from the end. It cannot be assigned to.
  const Item operator[](Integer index) const {
    return Item(*this, detail::position_among("Sequential", index, size()));
  }
  /// Points at the first layer.
  [[nodiscard]] Iterator begin() const { return Iterator(*this, 0); }
  /// Points past the last layer.
  [[nodiscard]] Iterator end() const { return Iterator(*this, size()); }

  /// Passes `x` through the layers. With no layers it returns `x`.
  Variable<T> operator()(const Variable<T>& x) const;

  /// The same, where the first layer takes indices.
  Variable<T> operator()(const Tensor<std::int64_t>& indices) const;

  /// Refused: float into a model of double, or the reverse.
  TINYTENSOR_REFUSE((OtherFloating<T> Given),
                    "float and double do not mix: write cast<float>(x) or cast<double>(x)",
                    void operator()(const Given&) const);

 private:
  using Indices = Tensor<std::int64_t>;
  template <class Input>
  using Step = detail::Shared<detail::AnyLayer<Input, T>>;
  // All copies of the Sequential have the same layers, so their bindings are kept here.
  struct Layers final : detail::Counted {
    Step<Indices> on_indices;
    detail::List<Step<Variable<T>>> on_values;
    detail::Bindings bindings;
  };

  void add(Step<Variable<T>> layer);
  [[nodiscard]] Variable<T> run(Variable<T> x) const;

  detail::Shared<Layers> layers_;
};

template <std::derived_from<ModuleBase> First, class... Rest>
Sequential(const First&, const Rest&...) -> Sequential<typename First::value_type>;

/// Modules of one class, named by their positions, such as the blocks of a transformer. To mix
/// classes, make the items `AnyModule`.
template <std::derived_from<ModuleBase> Item>
class ModuleList : public Module<typename Item::value_type> {
 public:
  ModuleList() = default;
  /// A copy shares the modules. There is no move, so a list that is moved from stays whole.
  ModuleList(const ModuleList&) = default;
  /// Shares the other's modules.
  ModuleList& operator=(const ModuleList&) = default;
  ~ModuleList() override = default;

  /// Adds each module in turn.
  template <std::derived_from<ModuleBase> First, std::derived_from<ModuleBase>... Rest>
  requires(sizeof...(Rest) > 0 || !std::derived_from<First, ModuleList>)  //
      explicit ModuleList(const First& first, const Rest&... rest) {
    push_back(first);
    (push_back(rest), ...);
  }

  /// Every item would share a module given here. Make each anew, and `push_back` it.
  template <class... Arguments>
  requires(std::derived_from<Arguments, ModuleBase> || ...)  //
      explicit ModuleList(std::int64_t count, const Arguments&... arguments) = delete;

  /// Holds `count` modules, each made anew as `Item(arguments...)`.
  template <class... Arguments>
  explicit ModuleList(std::int64_t count, const Arguments&... arguments) {
    detail::check(count >= 0, "ModuleList: the count ", count, " is negative");
    for (std::int64_t i = 0; i < count; ++i) push_back(Item(arguments...));
  }

  /// Adds and registers a module.
  void push_back(Item item) {
    // The stored item gets the binding when this local ends. A parameter may live on until the
    // caller's statement does, by when another push_back may have moved the items.
    Item member(std::move(item));
    detail::ModuleAccess::add_member(*this, detail::text(size()), member, items_->bindings);
    items_->all.push_back(std::move(member));
  }

  /// `push_back`, under PyTorch's name.
  void append(Item item) { push_back(std::move(item)); }

  /// The number of modules.
  [[nodiscard]] std::size_t size() const { return items_->all.size(); }
  /// Points at the first module. `push_back` invalidates it.
  [[nodiscard]] auto begin() const { return items_->all.begin(); }
  /// Points past the last module.
  [[nodiscard]] auto end() const { return items_->all.end(); }

  /// The module at a position; a negative one counts from the end. Assigning to it replaces it.
  Item& operator[](Integer index) const {
    return items_->all[detail::position_among("ModuleList", index, size())];
  }

 private:
  // All copies of the list have the same items, so their bindings are kept here.
  struct Items final : detail::Counted {
    std::vector<Item> all;
    detail::Bindings bindings;
  };

  detail::Shared<Items> items_{new Items};
};

}  // namespace nn
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/containers.ipp"
#endif
