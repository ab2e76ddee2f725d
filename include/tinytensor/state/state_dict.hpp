// StateDict: tensors of any type under names, as models and files hold them.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/core/list.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {
namespace detail {

struct StateDictAccess;

struct NamedTensor {
  std::string name;
  RawTensor tensor;
};

/// Whether a stored tensor may be read as another type: only floating types stand for each other.
constexpr bool readable_as(DType stored, DType wanted) {
  return stored == wanted || widened(stored) == wanted ||
         (is_floating(stored) && is_floating(wanted));
}

/// `source` must be readable as `T`. It is shared if it holds `T` already.
template <Element T>
Tensor<T> read_as(const RawTensor& source) {
  return typed<T>(converted(source, dtype_of<T>));
}

}  // namespace detail

/// Named tensors, in the order in which they were added. It shares their elements.
class StateDict {
 public:
  /// One `{"name", tensor}` of a braced list.
  class Entry {
   public:
    /// The tensor may have any element type.
    template <Element T>
    Entry(std::string name, const Tensor<T>& tensor)
        : named_{std::move(name), detail::raw(tensor)} {}

   private:
    friend StateDict;
    detail::NamedTensor named_;
  };

  StateDict() = default;
  /// From `{{"a", tensor}, {"b", other}}`. The names must differ.
  TINYTENSOR_DEFINE_COLD StateDict(std::initializer_list<Entry> tensors);

  /// The number of tensors.
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  /// Whether a tensor has this name.
  [[nodiscard]] bool contains(const std::string& name) const;
  /// The tensors' names, in order.
  [[nodiscard]] std::vector<std::string> names() const;

  /// The tensor of that name. Floating-point types convert to each other, and integers to int64;
  /// other types must match.
  template <Element T = float>
  [[nodiscard]] Tensor<T> get(const std::string& name) const {
    return detail::typed<T>(find_as(name, detail::dtype_of<T>));
  }

  /// The shape of the tensor of that name.
  [[nodiscard]] Shape shape(const std::string& name) const { return find(name).shape; }
  /// PyTorch's name for its type, such as "float32", "bfloat16" or "int64".
  [[nodiscard]] std::string dtype(const std::string& name) const;

  /// Adds a tensor, or replaces the one of that name.
  template <Element T>
  void set(const std::string& name, const Tensor<T>& tensor) {
    put(name, detail::raw(tensor));
  }

  /// Adds or replaces every tensor and metadata entry of `other`, with `prefix` before its name.
  void update(const StateDict& other, const std::string& prefix = "");

  /// The tensors and metadata whose names start with `prefix`, named without it.
  [[nodiscard]] StateDict under(const std::string& prefix) const;

  /// A copy with elements of its own, such as of the best weights so far.
  [[nodiscard]] StateDict clone() const;

  /// Text that a file stores beside the tensors.
  std::map<std::string, std::string> metadata;

 private:
  friend detail::StateDictAccess;

  [[nodiscard]] const detail::RawTensor& find(const std::string& name) const;
  [[nodiscard]] detail::RawTensor find_as(const std::string& name, detail::DType wanted) const;
  void put(const std::string& name, detail::RawTensor tensor);

  detail::List<detail::NamedTensor> entries_;
  std::map<std::string, std::size_t> places_;
};

/// The library's way to the tensors, whatever their types.
struct detail::StateDictAccess {
  static const List<NamedTensor>& entries(const StateDict& state) { return state.entries_; }
  static const RawTensor& find(const StateDict& state, const std::string& name) {
    return state.find(name);
  }
  static void put(StateDict& state, const std::string& name, RawTensor tensor) {
    state.put(name, std::move(tensor));
  }
};

namespace detail {

/// Adds a number as a tensor of rank 0.
template <class Number>
void put_number(StateDict& state, const std::string& name, Number number) {
  RawTensor tensor = RawTensor::allocate(dtype_of<Number>, {}, Device::cpu());
  *static_cast<Number*>(tensor.mutable_data()) = number;
  StateDictAccess::put(state, name, std::move(tensor));
}

}  // namespace detail
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/state/state_dict.ipp"
#endif
