// Modules that only hold things: ModuleDict, ParameterList and ParameterDict.
#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/nn/module.hpp"

namespace tinytensor {
namespace detail {

/// All copies of a collection have the same items, so their bindings are kept here.
template <class Item>
struct Collected final : Counted {
  std::vector<Item> all;
  Bindings bindings;
};

/// Registers a Tensor as a new parameter of `owner`, or a leaf as it is. The result is the member.
template <Operand X>
Variable<ElementOf<X>> collect_parameter(nn::ModuleBase& owner, const std::string& name,
                                         const X& value, Bindings& bindings) {
  check(value.defined(), "Module: the parameter \"", name, "\" is undefined");
  auto member = variable<ElementOf<X>>(AnyOperand(value).as_node());
  widen_leaf(member);
  if constexpr (IsTensor<X>) member.requires_grad_(true);
  ModuleAccess::handle(owner).add_leaf(name, Access::inside(member), true, bindings);
  return member;
}

}  // namespace detail

namespace nn {

/// What `ModuleDict` and `ParameterDict` have in common: items by name, in the order of insertion.
template <class Item>
class DictBase : public Module<typename Item::value_type> {
 public:
  /// A copy shares the items. There is no move, so a dictionary that is moved from stays whole.
  DictBase(const DictBase&) = default;
  /// Shares the other's items.
  DictBase& operator=(const DictBase&) = default;
  ~DictBase() override = default;

  /// The number of items.
  [[nodiscard]] std::size_t size() const { return items_->all.size(); }
  /// Points at the first pair of a name and an item. `insert` invalidates it.
  [[nodiscard]] auto begin() const { return items_->all.begin(); }
  /// Points past the last pair.
  [[nodiscard]] auto end() const { return items_->all.end(); }

  /// Whether an item has this name.
  [[nodiscard]] bool contains(const std::string& name) const { return find(name) != nullptr; }

  /// The item of that name, which must be there. Assigning to it replaces it.
  Item& operator[](const std::string& name) const {
    Item* const item = find(name);
    detail::check(item != nullptr, "Module: there is no item \"", name, "\"; insert adds one");
    return *item;
  }

 protected:
  DictBase() = default;

  /// Adds the item that `registered(bindings)` gives.
  template <class Registered>
  void add(const std::string& name, const Registered& registered) {
    items_->all.emplace_back(name, registered(items_->bindings));
  }

 private:
  [[nodiscard]] Item* find(const std::string& name) const {
    for (auto& [key, item] : items_->all) {
      if (key == name) return &item;
    }
    return nullptr;
  }

  using Items = detail::Collected<std::pair<std::string, Item>>;
  detail::Shared<Items> items_{new Items};
};

/// Modules of one class, by name. To mix classes, make the items `AnyModule`.
template <std::derived_from<ModuleBase> Item>
class ModuleDict : public DictBase<Item> {
 public:
  ModuleDict() = default;
  /// Inserts each in turn.
  ModuleDict(std::initializer_list<std::pair<std::string, Item>> items) {
    for (const auto& [name, item] : items) insert(name, item);
  }

  /// Adds and registers a module under a new name.
  void insert(const std::string& name, Item item) {
    Item member(std::move(item));  // a local, as in ModuleList::push_back
    this->add(name, [&](detail::Bindings& bindings) -> Item&& {
      detail::ModuleAccess::add_member(*this, name, member, bindings);
      return std::move(member);
    });
  }
};

/// Parameters by name.
template <Floating T = float>
class ParameterDict : public DictBase<Variable<T>> {
 public:
  ParameterDict() = default;
  /// Makes a parameter of each Tensor.
  ParameterDict(std::initializer_list<std::pair<std::string, Tensor<T>>> items) {
    for (const auto& [name, value] : items) insert(name, value);
  }

  /// Makes a parameter of a Tensor, or shares a leaf that exists, under a new name.
  template <OperandOf<T> X>
  void insert(const std::string& name, const X& value) {
    this->add(name, [&](detail::Bindings& bindings) {
      return detail::collect_parameter(*this, name, value, bindings);
    });
  }
};

/// Parameters, named by their positions.
template <Floating T = float>
class ParameterList : public Module<T> {
 public:
  ParameterList() = default;
  /// Makes a parameter of each Tensor.
  ParameterList(std::initializer_list<Tensor<T>> values) {
    for (const Tensor<T>& value : values) push_back(value);
  }
  /// A copy shares the parameters. There is no move, so a list that is moved from stays whole.
  ParameterList(const ParameterList&) = default;
  /// Shares the other's parameters.
  ParameterList& operator=(const ParameterList&) = default;
  ~ParameterList() override = default;

  /// Makes a parameter of a Tensor, or shares a leaf that exists.
  template <OperandOf<T> X>
  void push_back(const X& value) {
    items_->all.push_back(
        detail::collect_parameter(*this, detail::text(size()), value, items_->bindings));
  }

  /// The number of parameters.
  [[nodiscard]] std::size_t size() const { return items_->all.size(); }
  /// Points at the first parameter. `push_back` invalidates it.
  [[nodiscard]] auto begin() const { return items_->all.begin(); }
  /// Points past the last parameter.
  [[nodiscard]] auto end() const { return items_->all.end(); }

  /// The parameter at a position. Assigning to it replaces it.
  Variable<T>& operator[](std::size_t index) const {
    detail::check(index < size(), "ParameterList: index ", index, " is out of range for ", size(),
                  " parameters");
    return items_->all[index];
  }

 private:
  detail::Shared<detail::Collected<Variable<T>>> items_{new detail::Collected<Variable<T>>};
};

}  // namespace nn
}  // namespace tinytensor
