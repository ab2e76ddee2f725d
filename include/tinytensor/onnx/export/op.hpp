// What the code that exports an op sees of it: its arguments, under PyTorch's names.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <functional>
#include <limits>
#include <locale>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/export/sources.hpp"
#include "tinytensor/onnx/export/spelling.hpp"

namespace tinytensor::detail::onnx::exporting {

class Op;

/// A row of the table of exports.
struct Export {
  /// As `Spelling` names it.
  std::string_view function;
  /// In PyTorch's order, between spaces. An op with any other argument is refused.
  std::string_view parameters;
  std::function<Value(const Op&)> write;
  /// ONNX has no dimension 0 of a scalar, and no image without a batch. So "input" is given leading
  /// dimensions of size 1 up to this rank, and the result loses them again.
  int least_rank = 0;
};

using Exports = std::vector<Export>;

inline Index parse_integer(const std::string& word) {
  Index number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  check(error == std::errc() && end == word.data() + word.size(), word, " is no integer");
  return number;
}

inline double parse_number(const std::string& word) {
  using Limits = std::numeric_limits<double>;
  if (word == "True" || word == "False") return word == "True" ? 1 : 0;
  if (word == "math.nan") return Limits::quiet_NaN();
  if (word == "math.inf") return Limits::infinity();
  if (word == "-math.inf") return -Limits::infinity();
  // Not every standard library has from_chars for doubles.
  std::istringstream stream(word);
  stream.imbue(std::locale::classic());
  double number = 0;
  check(stream >> number && stream.eof(), word, " is no number");
  return number;
}

/// As here, an op on narrow types widens its operands and rounds its result once. Runtimes have few
/// operators for those types, and would round at each of the nodes that one op may become.
class Op {
 public:
  Op(const Node& node, const Spelling& spelling, const Export& row, Sources& sources)
      : result(node.value.shape),
        dtype(widened(node.value.dtype)),
        writer(sources.writer),
        node_(node),
        row_(row),
        sources_(sources) {
    const Words parameters = split_at(' ', row.parameters);
    for (std::size_t i = 0; i < spelling.arguments.size(); ++i) {
      const std::string& argument = spelling.arguments[i];
      const std::size_t sign = argument.find('=');
      const bool named = sign != std::string::npos;
      const std::string name = named                   ? argument.substr(0, sign)
                               : i < parameters.size() ? parameters[i]
                                                       : "";
      check(std::count(parameters.begin(), parameters.end(), name) > 0, "the argument ", argument,
            " is not supported");
      const std::string word = named ? argument.substr(sign + 1) : argument;
      if (word != "None") arguments_[name] = word;
    }
  }

  /// The result's shape, and the type that it is computed in.
  const Shape result;
  const DType dtype;
  Writer& writer;

  /// Adds the op's nodes to the file.
  [[nodiscard]] Value write() const {
    const Value value = cast_to(node_.value.dtype, cast_to(dtype, row_.write(*this)));
    return is_lifted("input") ? in_shape(value, result) : value;
  }

  /// Whether the argument is there, and not None.
  [[nodiscard]] bool has(const std::string& name) const { return arguments_.contains(name); }
  [[nodiscard]] bool is_tensor(const std::string& name) const {
    return has(name) && spelled(name).starts_with('{');
  }
  [[nodiscard]] const std::string& spelled(const std::string& name) const {
    check(has(name), "the argument ", name, " is missing");
    return arguments_.at(name);
  }

  /// The node behind an argument that is a tensor.
  [[nodiscard]] const Node& source(const std::string& name) const { return operand(spelled(name)); }

  [[nodiscard]] Shape shape(const std::string& name = "input") const {
    const Shape& own = source(name).value.shape;
    return is_lifted(name) ? joined(filled(row_.least_rank - own.rank(), 1), own) : own;
  }

  /// Undefined if it is left out. If it is a nameless constant, the file calls it `fallback`.
  [[nodiscard]] Value tensor(const std::string& name, const std::string& fallback = {}) const {
    if (!has(name)) return {};
    const Value value = wide(sources_.of(source(name), fallback));
    return is_lifted(name) ? in_shape(value, shape(name)) : value;
  }

  /// A tensor or a number, as that element type.
  [[nodiscard]] Value as(DType type, const std::string& name) const {
    if (is_tensor(name)) return cast_to(type, tensor(name));
    // A double does not hold every int64.
    if (type == DType::int64) return constant(writer, {}, Integers{integer(name, 0)}, type);
    return constant(writer, {}, std::vector{parse_number(spelled(name))}, type);
  }

  /// A tensor or a number, as the result's element type.
  [[nodiscard]] Value operator[](const std::string& name) const { return as(dtype, name); }

  [[nodiscard]] std::vector<Value> tensors(const std::string& name) const {
    std::vector<Value> all;
    for (const std::string& item : items(name)) all.push_back(wide(sources_.of(operand(item))));
    return all;
  }

  [[nodiscard]] Index integer(const std::string& name, Index otherwise) const {
    return has(name) ? parse_integer(spelled(name)) : otherwise;
  }
  [[nodiscard]] double number(const std::string& name, double otherwise) const {
    return has(name) ? parse_number(spelled(name)) : otherwise;
  }
  [[nodiscard]] bool flag(const std::string& name, bool otherwise = false) const {
    return number(name, otherwise ? 1 : 0) != 0;
  }
  /// A string, without its quotes.
  [[nodiscard]] std::string word(const std::string& name, const std::string& otherwise) const {
    return has(name) ? spelled(name).substr(1, spelled(name).size() - 2) : otherwise;
  }

  /// The entries of a list or a tuple. Anything else is a list of one.
  [[nodiscard]] Words items(const std::string& name) const {
    if (!has(name)) return {};
    const std::string& all = spelled(name);
    if (!all.starts_with('[') && !all.starts_with('(')) return {all};
    Words parts = split_at(',', all.substr(1, all.size() - 2));
    if (parts.back().empty()) parts.pop_back();
    return parts;
  }

  [[nodiscard]] Integers integers(const std::string& name) const {
    Integers all;
    for (const std::string& item : items(name)) all.push_back(parse_integer(item));
    return all;
  }

  /// A window's setting, with an entry for each of the input's dimensions after the channels.
  [[nodiscard]] Integers per_side(const std::string& name, Index otherwise) const {
    Integers all = integers(name);
    if (all.size() <= 1) all.assign(shape().size() - 2, integer_or(all, otherwise));
    return all;
  }

  /// The argument "dim", as a dimension of "input" from its start.
  [[nodiscard]] Index dim(Index otherwise = 0) const {
    return wrap_dim("dim", integer("dim", otherwise), shape());
  }

  /// A constant of the result's element type.
  [[nodiscard]] Value full(const Shape& sizes, double number) const {
    return constant(writer, sizes, std::vector<double>(sizes.numel(), number), dtype);
  }

 private:
  static Value wide(const Value& value) { return cast_to(widened(value.dtype), value); }

  static Index integer_or(const Integers& one, Index otherwise) {
    return one.empty() ? otherwise : one[0];
  }

  [[nodiscard]] const Node& operand(const std::string& placeholder) const {
    // Anything else is a nested call, as in `torch.linalg.slogdet({0})[1]`.
    check(placeholder.starts_with('{') && placeholder.ends_with('}'), "there is no export for ",
          placeholder);
    return *node_.inputs[parse_integer(placeholder.substr(1, placeholder.size() - 2))].node;
  }

  [[nodiscard]] bool is_lifted(const std::string& name) const {
    return row_.least_rank > 0 && name == "input" &&
           source(name).value.shape.rank() < row_.least_rank;
  }

  const Node& node_;
  const Export& row_;
  Sources& sources_;
  std::map<std::string, std::string> arguments_;
};

}  // namespace tinytensor::detail::onnx::exporting
