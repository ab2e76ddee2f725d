// A tensor of the file that is being written. Arithmetic on it adds nodes to the file.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tinytensor/onnx/export/writer.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail::onnx::exporting {

using Integers = std::vector<Index>;

inline Integers integers_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// One with no writer is an input that is left out.
struct Value {
  Writer* writer = nullptr;
  std::string name{};
  DType dtype{};

  [[nodiscard]] bool defined() const { return writer != nullptr; }
};

inline Value constant(Writer& writer, const RawTensor& tensor, const std::string& name = {}) {
  Value value{&writer, name.empty() ? writer.numbered_name("Constant") : writer.new_name(name),
              tensor.dtype};
  writer.add_initializer(value.name, tensor);
  return value;
}

/// A constant of that shape and type, from its elements in row-major order.
template <class Number>
Value constant(Writer& writer, const Shape& shape, const std::vector<Number>& numbers,
               DType dtype) {
  return visit(dtype, [&]<class T>() {
    return constant(writer, raw(Tensor<T>(shape, std::vector<T>(numbers.begin(), numbers.end()))));
  });
}

/// A node's input: a Value, a number of the other inputs' type, or a vector of integers.
struct Input {
  Input(const Value& value) : content(value) {}
  Input(double number) : content(number) {}
  Input(const Integers& integers) : content(integers) {}
  Input(const Shape& integers) : content(integers_of(integers)) {}

  std::variant<Value, double, Integers> content;
};

/// Adds a node, and gives its last output. That and the numbers among the inputs have the type of
/// the first Value, which for Where is the first after the condition.
inline Value node(std::string_view type, const std::vector<Input>& inputs,
                  std::vector<Attribute> attributes = {}, int outputs = 1) {
  const auto first = std::find_if(inputs.begin() + (type == "Where" ? 1 : 0), inputs.end(),
                                  [](const Input& input) { return input.content.index() == 0; });
  const auto& leading = std::get<Value>(first->content);
  Writer& writer = *leading.writer;
  Operation operation{{}, std::string(type), {}, {}, std::move(attributes), {}};
  for (const Input& input : inputs) {
    if (const auto* number = std::get_if<double>(&input.content)) {
      operation.inputs.push_back(constant(writer, {}, std::vector{*number}, leading.dtype).name);
    } else if (const auto* list = std::get_if<Integers>(&input.content)) {
      const Shape shape{static_cast<Index>(list->size())};
      operation.inputs.push_back(constant(writer, shape, *list, DType::int64).name);
    } else {
      operation.inputs.push_back(std::get<Value>(input.content).name);
    }
  }
  while (operation.inputs.back().empty()) operation.inputs.pop_back();
  for (int i = 0; i < outputs; ++i) operation.outputs.push_back(writer.numbered_name(type));
  writer.add_node(operation);
  return {&writer, operation.outputs.back(), leading.dtype};
}

/// Notes that a node's result has another type than its inputs.
inline Value giving(DType dtype, Value value) {
  value.dtype = dtype;
  return value;
}

inline Value cast_to(DType dtype, const Value& x) {
  return x.dtype == dtype ? x : giving(dtype, node("Cast", {x}, {{"to", type_number(dtype)}}));
}

/// A node that gives bools.
inline Value test(std::string_view type, const std::vector<Input>& inputs) {
  return giving(DType::boolean, node(type, inputs));
}

inline Value operator+(const Input& a, const Input& b) { return node("Add", {a, b}); }
inline Value operator-(const Input& a, const Input& b) { return node("Sub", {a, b}); }
inline Value operator*(const Input& a, const Input& b) { return node("Mul", {a, b}); }
inline Value operator/(const Input& a, const Input& b) { return node("Div", {a, b}); }
inline Value operator-(const Value& x) { return node("Neg", {x}); }
inline Value equal(const Input& a, const Input& b) { return test("Equal", {a, b}); }
inline Value less(const Input& a, const Input& b) { return test("Less", {a, b}); }

inline Value choose(const Value& condition, const Input& yes, const Input& no) {
  return node("Where", {condition, yes, no});
}

inline Value in_shape(const Value& x, const Shape& shape) {
  return node("Reshape", {x, shape}, {{"allowzero", Index{1}}});
}

/// `type` is one of ONNX's reductions. No `dims` means all.
inline Value reduce(std::string_view type, const Value& x, const Integers& dims, bool keepdim) {
  return node(type, {x, dims.empty() ? Input(Value()) : Input(dims)},
              {{"keepdims", static_cast<Index>(keepdim)}});
}

inline Value slice_of(const Value& x, Index dim, Index start, Index end, Index step = 1) {
  return node("Slice", {x, Shape{start}, Shape{end}, Shape{dim}, Shape{step}});
}

}  // namespace tinytensor::detail::onnx::exporting
