// Reads the arguments of a PyTorch call as the library's types.
#pragma once

#include <pybind11/pybind11.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tinytensor.hpp>
#include <type_traits>
#include <vector>

namespace oracle {

namespace py = pybind11;
namespace tt = tinytensor;
using Index = std::int64_t;

/// A Variable of any element type, as Python holds it.
struct Value {
  tt::detail::NodePtr node;
};

/// The call has no spelling in C++, so it could not be compiled.
class Inexpressible : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline bool is_list(py::handle from) {
  return py::isinstance<py::tuple>(from) || py::isinstance<py::list>(from);
}

inline void require(bool condition, const std::string& reason) {
  if (!condition) throw Inexpressible(reason);
}

/// Whether bfloat16 is taken for a float that autocast stores narrow.
inline bool mixing = false;

template <class T>
bool can_stand_for(const tt::detail::Node& node) {
  const auto stored = node.value.dtype;
  return stored == tt::detail::dtype_of<T> ||
         (mixing && std::same_as<T, float> && stored == tt::detail::DType::bfloat16);
}

template <class T>
void read(py::handle from, tt::Variable<T>& to) {
  require(py::isinstance<Value>(from), "a tensor is needed");
  const tt::detail::NodePtr& node = from.cast<const Value&>().node;
  require(can_stand_for<T>(*node), "element types never mix");
  to = tt::detail::variable<T>(node);
}

template <class T>
void read(py::handle from, tt::Tensor<T>& to) {
  tt::Variable<T> variable;
  read(from, variable);
  require(!tt::detail::is_stored_narrow(variable), "a Tensor<float> holds floats");
  to = variable.value();
}

inline void read(py::handle from, Index& to) {
  if (is_list(from) && py::len(from) == 1) return read(from[py::int_(0)], to);
  if (!py::isinstance<Value>(from)) {
    require(py::isinstance<py::int_>(from), "a whole number is needed");
    to = from.cast<Index>();
    return;
  }
  tt::Tensor<Index> number;
  read(from, number);
  require(number.dim() == 0, "a whole number is needed");
  to = number.item();
}

inline void read(py::handle from, double& to) {
  require(py::isinstance<py::float_>(from) || py::isinstance<py::int_>(from), "a number is needed");
  to = from.cast<double>();
}

inline void read(py::handle from, bool& to) { to = from.cast<bool>(); }
inline void read(py::handle from, std::string& to) { to = from.cast<std::string>(); }

template <class U>
void read(py::handle from, std::optional<U>& to) {
  read(from, to.emplace());
}

template <class U>
void read(py::handle from, std::vector<U>& to) {
  require(is_list(from), "a list is needed");
  for (const py::handle item : from) read(item, to.emplace_back());
}

inline void read(py::handle from, tt::Shape& to) {
  std::vector<Index> sizes;
  read(is_list(from) ? from : py::make_tuple(from), sizes);
  to = sizes;
}

/// An empty list leaves the default, as in PyTorch.
inline void read(py::handle from, tt::Pair& to) {
  tt::Shape sizes;
  read(from, sizes);
  if (!sizes.empty()) to = {sizes[0], sizes[-1]};
}

inline void read(py::handle from, tt::Padding& to) {
  if (!py::isinstance<py::str>(from)) return read(from, static_cast<tt::Pair&>(to));
  to = from.cast<std::string>();
}

inline void read(py::handle from, tt::Triple& to) {
  tt::Shape sizes;
  read(from, sizes);
  require(sizes.rank() != 2, "one number or three are needed");
  if (!sizes.empty()) to = {sizes[0], sizes[sizes.rank() / 2], sizes[-1]};
}

inline void read(py::handle from, tt::Padding3d& to) {
  if (!py::isinstance<py::str>(from)) return read(from, static_cast<tt::Triple&>(to));
  to = from.cast<std::string>();
}

inline void read(py::handle from, tt::ScaleFactors& to) {
  read(is_list(from) ? from : py::make_tuple(from), to.values);
}

/// A call's arguments, in the order of PyTorch's signature. Those left out are None.
class Arguments {
 public:
  Arguments(const std::string& signature, const py::tuple& positional, const py::dict& keywords) {
    std::istringstream names(signature);
    py::dict unread = keywords.attr("copy")();
    for (std::string name; names >> name;) {
      values_.push_back(values_.size() < positional.size() ? positional[values_.size()]
                                                           : unread.attr("pop")(name, py::none()));
    }
    require(positional.size() <= values_.size(), "too many arguments");
    for (const auto& [name, value] : unread) {
      require(value.is_none(), "there is no `" + name.cast<std::string>() + "` option");
    }
  }

  [[nodiscard]] py::handle object(std::size_t i) const { return values_.at(i); }
  [[nodiscard]] bool has(std::size_t i) const { return !object(i).is_none(); }
  [[nodiscard]] bool is_tensor(std::size_t i) const { return py::isinstance<Value>(object(i)); }

  template <class U>
  [[nodiscard]] bool holds(std::size_t i) const {
    return is_tensor(i) && can_stand_for<U>(*object(i).cast<const Value&>().node);
  }

  template <class U>
  [[nodiscard]] U get(std::size_t i, U value = {}) const {
    if (has(i)) read(object(i), value);
    return value;
  }

  [[nodiscard]] Index whole(std::size_t i, Index usual = 0) const { return get(i, usual); }
  [[nodiscard]] bool flag(std::size_t i, bool usual = false) const { return get(i, usual); }
  [[nodiscard]] tt::Dims dims(std::size_t i) const { return get<tt::Shape>(i); }
  [[nodiscard]] auto indices(std::size_t i) const { return get<tt::Variable<Index>>(i); }
  [[nodiscard]] auto mask(std::size_t i) const { return get<tt::Variable<bool>>(i); }

  /// An options struct, with `fields` read from argument `first` on, and otherwise as it defaults.
  template <class Options, class... Fields>
  [[nodiscard]] Options options(std::size_t first, Fields Options::*... fields) const {
    Options out;
    ((out.*fields = get(first++, out.*fields)), ...);
    return out;
  }

 private:
  std::vector<py::object> values_;
};

template <class T>
struct Call : Arguments {
  using Arguments::Arguments;
  tt::Variable<T> operator[](std::size_t i) const { return get<tt::Variable<T>>(i); }
};

/// What an op returns, as a list of nodes.
struct Results {
  std::vector<tt::detail::NodePtr> nodes;

  template <class T>
  Results(const tt::Variable<T>& one) : nodes{tt::detail::node_of(one)} {}
  template <class X>
  Results(const tt::ValuesAndIndices<X>& two)
      : nodes{tt::detail::node_of(two.values), tt::detail::node_of(two.indices)} {}
  template <class T>
  Results(const std::vector<tt::Variable<T>>& several) {
    for (const tt::Variable<T>& one : several) nodes.push_back(tt::detail::node_of(one));
  }
};

}  // namespace oracle
