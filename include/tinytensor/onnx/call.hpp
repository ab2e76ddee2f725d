// What an operator's code sees of one node: its inputs and attributes, each checked as it is read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tinytensor/autograd/any_variable.hpp"
#include "tinytensor/onnx/element_types.hpp"
#include "tinytensor/onnx/graph.hpp"
#include "tinytensor/ops/ops.hpp"
#include "tinytensor/state/state_dict.hpp"

namespace tinytensor::detail::onnx {

using Integers = std::vector<Index>;

inline DType dtype_in(const AnyVariable& variable) { return node_of(variable)->value.dtype; }

/// Every floating-point value is a `Variable<T>`. Integers and masks have no gradient, so they are
/// plain tensors, and stand in the graph as constants.
template <class T>
class Call {
 public:
  /// `types` has ONNX's number for each input's element type.
  Call(const Operation& operation, Index version, std::span<const AnyVariable> inputs,
       std::span<const Index> types)
      : opset(version),
        outputs(operation.outputs.size()),
        output_types(operation.outputs.size()),
        operation_(operation),
        inputs_(inputs),
        types_(types) {}

  const Index opset;
  /// The first is what the operator returns. It sets the others that it `wants`.
  std::vector<AnyVariable> outputs;
  /// ONNX's number for each output's element type. Where the operator leaves it 0, the output has
  /// the type of the first input that is held as the same C++ type.
  std::vector<Index> output_types;

  [[nodiscard]] bool wants(std::size_t output) const {
    return output < outputs.size() && !operation_.outputs[output].empty();
  }

  /// Sets a further output, unless it is left out.
  void give(std::size_t output, const AnyVariable& result, Index type_number = 0) {
    if (!wants(output)) return;
    outputs[output] = result;
    output_types[output] = type_number;
  }

  [[nodiscard]] std::size_t count() const { return inputs_.size(); }
  [[nodiscard]] bool has(std::size_t input) const {
    return input < count() && inputs_[input].defined();
  }
  [[nodiscard]] const AnyVariable& value(std::size_t input) const {
    check(has(input), "input ", input, " is missing");
    return inputs_[input];
  }
  /// The input's element type in the file, which may be narrower than the type that holds it.
  [[nodiscard]] Index type(std::size_t input) const {
    check(has(input), "input ", input, " is missing");
    return types_[input];
  }
  [[nodiscard]] DType dtype(std::size_t input) const { return dtype_in(value(input)); }
  [[nodiscard]] Shape shape(std::size_t input) const { return node_of(value(input))->value.shape; }
  [[nodiscard]] bool is_real(std::size_t input) const { return is_floating(dtype(input)); }
  [[nodiscard]] bool learns(std::size_t input) const {
    return has(input) && node_of(value(input))->requires_grad();
  }

  /// Throws unless the input is left out or has this shape.
  void require_shape(std::size_t input, const Shape& needed) const {
    if (!has(input) || shape(input) == needed) return;
    fail("input ", json_string(operation_.inputs[input]), " is ", shape(input), ", where ", needed,
         " is needed");
  }

  [[nodiscard]] Variable<T> real(std::size_t input) const {
    return variable<T>(holding(input, dtype_of<T>));
  }
  /// Undefined if the input is left out.
  [[nodiscard]] Variable<T> optional_real(std::size_t input) const {
    return has(input) ? real(input) : Variable<T>();
  }
  [[nodiscard]] Tensor<Index> whole(std::size_t input) const {
    return typed<Index>(holding(input, DType::int64)->value);
  }
  [[nodiscard]] Tensor<bool> mask(std::size_t input) const {
    return typed<bool>(holding(input, DType::boolean)->value);
  }

  /// Calls `compute(get)`. `get(i)` is input i, which must have the type of input `leading`, as a
  /// `Variable<T>` or a `Tensor<Index>`. Masks come as integers, which saves compiling a third
  /// case.
  template <class Compute>
  [[nodiscard]] AnyVariable dispatch(Compute compute, std::size_t leading = 0) const {
    if (is_real(leading)) return compute([this](std::size_t input) { return real(input); });
    const bool masks = dtype(leading) == DType::boolean;
    return compute([=, this](std::size_t i) { return masks ? cast<Index>(mask(i)) : whole(i); });
  }

  /// As `dispatch`, for a result of the inputs' own type.
  template <class Compute>
  [[nodiscard]] AnyVariable same_type(Compute compute, std::size_t leading = 0) const {
    return like(leading, dispatch(compute, leading));
  }

  /// Turns what `dispatch` computed from masks back into one.
  [[nodiscard]] AnyVariable like(std::size_t input, const AnyVariable& result) const {
    if (dtype(input) != DType::boolean) return result;
    return cast<bool>(result.as<Index>().value());
  }

  [[nodiscard]] bool given(std::string_view name) const { return operation_.find(name) != nullptr; }

  /// An attribute that must be there.
  template <class Kind>
  [[nodiscard]] const Kind& attribute(std::string_view name) const {
    check(given(name), "the attribute ", name, " is missing");
    const Kind* const found = std::get_if<Kind>(&operation_.find(name)->value);
    check(found != nullptr, "the attribute ", name, " has the wrong type");
    return *found;
  }

  /// The tensor in the attribute "value". The output takes its element type.
  [[nodiscard]] const RawTensor& stored_value() {
    const auto& stored = attribute<RawTensor>("value");
    output_types[0] = operation_.find("value")->type;
    return stored;
  }

  [[nodiscard]] Index integer(std::string_view name, Index otherwise) const {
    return given(name) ? attribute<Index>(name) : otherwise;
  }
  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, static_cast<Index>(otherwise)) != 0;
  }
  [[nodiscard]] double number(std::string_view name, double otherwise) const {
    return given(name) ? attribute<double>(name) : otherwise;
  }

  /// One of `choices`, of which the first is the default.
  [[nodiscard]] std::string_view choice(std::string_view name,
                                        std::initializer_list<std::string_view> choices) const {
    if (!given(name)) return *choices.begin();
    const auto& word = attribute<std::string>(name);
    check(std::count(choices.begin(), choices.end(), word) > 0, "the attribute ", name,
          " cannot be ", json_string(word));
    return word;
  }

  /// A list that older opsets give as an attribute, and newer ones as an input. Empty if absent.
  [[nodiscard]] Integers list(std::string_view name,
                              std::size_t input = std::numeric_limits<std::size_t>::max()) const {
    if (has(input)) return whole(input).to_vector();
    return given(name) ? attribute<Integers>(name) : Integers{};
  }

  /// The attribute "axis", as a dimension of the first input.
  [[nodiscard]] int axis(Index otherwise) const;

 private:
  [[nodiscard]] const NodePtr& holding(std::size_t input, DType needed) const {
    if (dtype(input) != needed) {
      fail("input ", json_string(operation_.inputs[input]), " holds ", dtype(input), ", where ",
           needed, " is needed");
    }
    return node_of(value(input));
  }

  const Operation& operation_;
  std::span<const AnyVariable> inputs_;
  std::span<const Index> types_;
};

/// Turns an axis that may count from the end into a dimension.
inline int dimension(Index axis, Index rank) {
  check(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

template <class T>
int Call<T>::axis(Index otherwise) const {
  return dimension(integer("axis", otherwise), shape(0).rank());
}

/// As `dimension`, for axes that must differ. With none, the first `otherwise` dimensions.
inline Shape dimensions(const Integers& axes, Index rank, std::size_t otherwise = 0) {
  Shape all;
  for (std::size_t i = 0; i < (axes.empty() ? otherwise : axes.size()); ++i) {
    const int d = dimension(axes.empty() ? static_cast<Index>(i) : axes[i], rank);
    check(std::count(all.begin(), all.end(), d) == 0, "axis ", d, " is given twice");
    all.push_back(d);
  }
  return all;
}

inline Tensor<Index> vector_of(const Integers& values) {
  return {{static_cast<Index>(values.size())}, values};
}

/// `change` applied to each element, for what has no op. No gradient passes.
template <class U, class Change>
Tensor<U> each(const Tensor<U>& x, Change change) {
  std::vector<U> values = x.to_vector();
  for (U& value : values) value = change(value);
  return {x.shape(), values};
}

/// `reshape`, which leaves no node in the graph if there is nothing to do.
template <class X>
X shaped(const X& x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(x, shape);
}

inline constexpr std::size_t any_number = std::numeric_limits<std::size_t>::max();

/// A row of the table of operators. It serves every opset.
template <class T>
struct Operator {
  std::string_view name;
  std::size_t least_inputs;
  std::size_t most_inputs;
  /// The attributes that it understands, between spaces. Any other is refused at load.
  std::string_view attributes;
  AnyVariable (*run)(Call<T>&);
  std::size_t most_outputs = 1;
  /// Inputs from this one on are settings or statistics, which fine-tuning must leave alone.
  std::size_t first_setting = any_number;
};

template <class T>
using Operators = std::vector<Operator<T>>;

}  // namespace tinytensor::detail::onnx
