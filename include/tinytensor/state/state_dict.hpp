// StateDict: tensors of any type under names, as models and files hold them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {
namespace detail {

struct StateDictAccess;

struct NamedTensor {
  NamedTensor(std::string key, RawTensor value) : name(std::move(key)), tensor(std::move(value)) {}
  template <Element T>
  NamedTensor(std::string key, const Tensor<T>& value) : NamedTensor(std::move(key), raw(value)) {}

  std::string name;
  RawTensor tensor;
};

/// Whether a stored tensor may be read as another type: only float and double stand for each other.
constexpr bool readable_as(DType stored, DType wanted) {
  return stored == wanted || (is_floating(stored) && is_floating(wanted));
}

/// `source` must be readable as `T`. It is shared if it holds `T` already.
template <Element T>
Tensor<T> read_as(const RawTensor& source) {
  if (source.dtype == dtype_of<T>) return typed<T>(source);
  using Other = std::conditional_t<std::same_as<T, float>, double, float>;
  const Tensor<Other> host = typed<Other>(on_host(source));
  const Tensor<T> out = empty<T>(source.shape);
  std::copy_n(host.data(), host.numel(), out.mutable_data());
  return out.to(source.device());
}

}  // namespace detail

/// Named tensors, in the order in which they were added. It shares their elements.
class StateDict {
 public:
  StateDict() = default;
  /// From `{{"a", tensor}, {"b", other}}`. The names must differ.
  StateDict(std::initializer_list<detail::NamedTensor> tensors) {
    for (const auto& [name, tensor] : tensors) {
      detail::check(!contains(name), "StateDict: \"", name, "\" is given twice");
      put(name, tensor);
    }
  }

  /// The number of tensors.
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  /// Whether a tensor has this name.
  [[nodiscard]] bool contains(const std::string& name) const { return places_.contains(name); }

  /// The tensors' names, in order.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> all(size());
    for (std::size_t i = 0; i < size(); ++i) all[i] = entries_[i].name;
    return all;
  }

  /// The tensor of that name. Float and double convert to each other; other types must match.
  template <Element T = float>
  [[nodiscard]] Tensor<T> get(const std::string& name) const {
    const detail::RawTensor& tensor = find(name);
    detail::check(detail::readable_as(tensor.dtype, detail::dtype_of<T>), "StateDict: \"", name,
                  "\" holds ", tensor.dtype, ", which cannot be read as ", detail::dtype_of<T>);
    return detail::read_as<T>(tensor);
  }

  /// The shape of the tensor of that name.
  [[nodiscard]] Shape shape(const std::string& name) const { return find(name).shape; }
  /// PyTorch's name for its type: "float32", "float64", "int64" or "bool".
  [[nodiscard]] std::string dtype(const std::string& name) const {
    return to_string(find(name).dtype);
  }

  /// Adds a tensor, or replaces the one of that name.
  template <Element T>
  void set(const std::string& name, const Tensor<T>& tensor) {
    put(name, detail::raw(tensor));
  }

  /// Adds or replaces every tensor and metadata entry of `other`, with `prefix` before its name.
  void update(const StateDict& other, const std::string& prefix = "") {
    for (std::size_t i = 0, count = other.size(); i < count; ++i) {
      put(prefix + other.entries_[i].name, other.entries_[i].tensor);
    }
    for (const auto& [key, value] : std::map(other.metadata)) metadata[prefix + key] = value;
  }

  /// The tensors and metadata whose names start with `prefix`, named without it.
  [[nodiscard]] StateDict under(const std::string& prefix) const {
    StateDict part;
    for (const auto& [name, tensor] : entries_) {
      if (name.starts_with(prefix)) part.put(name.substr(prefix.size()), tensor);
    }
    for (const auto& [key, value] : metadata) {
      if (key.starts_with(prefix)) part.metadata[key.substr(prefix.size())] = value;
    }
    return part;
  }

  /// A copy with elements of its own, such as of the best weights so far.
  [[nodiscard]] StateDict clone() const {
    StateDict copy = *this;
    for (detail::NamedTensor& entry : copy.entries_) entry.tensor = detail::clone(entry.tensor);
    return copy;
  }

  /// Text that a file stores beside the tensors.
  std::map<std::string, std::string> metadata;

 private:
  friend detail::StateDictAccess;

  [[nodiscard]] const detail::RawTensor& find(const std::string& name) const {
    const auto place = places_.find(name);
    detail::check(place != places_.end(), "StateDict: none of the ", size(), " tensors is named \"",
                  name, "\"; names() lists them");
    return entries_[place->second].tensor;
  }

  void put(const std::string& name, detail::RawTensor tensor) {
    detail::check(tensor.defined(), "StateDict: the tensor \"", name, "\" is undefined");
    if (!contains(name)) {
      entries_.emplace_back(name, detail::RawTensor{});
      places_[name] = size() - 1;
    }
    entries_[places_[name]].tensor = std::move(tensor);
  }

  std::vector<detail::NamedTensor> entries_;
  std::map<std::string, std::size_t> places_;
};

/// The library's way to the tensors, whatever their types.
struct detail::StateDictAccess {
  static const std::vector<NamedTensor>& entries(const StateDict& state) { return state.entries_; }
  static const RawTensor& find(const StateDict& state, const std::string& name) {
    return state.find(name);
  }
  static void put(StateDict& state, const std::string& name, RawTensor tensor) {
    state.put(name, std::move(tensor));
  }
};

}  // namespace tinytensor
