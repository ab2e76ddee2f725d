// Applies the indices that test_subscripts.py writes, one a line, in the way that the line says.
// For each it prints a line of JSON: the error, or the shapes and elements of the results.
#include <cstdint>
#include <fstream>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>
#include <tinytensor.hpp>
#include <vector>

#include "tinytensor/io/json_string.hpp"

namespace tt = tinytensor;

namespace {

using Tensor = tt::Tensor<double>;
using Variable = tt::Variable<double>;
using Indices = std::vector<tt::TensorIndex>;

template <class Word = std::int64_t>
Word read(std::istream& in) {
  Word word{};
  in >> word;
  return word;
}

std::vector<std::int64_t> read_list(std::istream& in) {
  std::vector<std::int64_t> numbers(read(in));
  for (std::int64_t& number : numbers) in >> number;
  return numbers;
}

std::optional<std::int64_t> read_bound(std::istream& in) {
  const auto word = read<std::string>(in);
  return word == "None" ? std::nullopt : std::optional<std::int64_t>(std::stoll(word));
}

tt::TensorIndex read_index(std::istream& in) {
  const auto kind = read<std::string>(in);
  if (kind == "None") return tt::None;
  if (kind == "Ellipsis") return tt::Ellipsis;
  if (kind == "int") return read(in);
  if (kind == "slice") return tt::Slice{read_bound(in), read_bound(in), read_bound(in)};
  const tt::Shape shape = read_list(in);
  const tt::Tensor<std::int64_t> numbers(shape, read_list(in));
  if (kind == "mask") return numbers != 0;
  if (kind == "variable") return tt::Variable(numbers);
  return numbers;
}

Indices read_indices(std::istream& in) {
  Indices indices;
  for (auto count = read(in); count > 0; --count) indices.push_back(read_index(in));
  return indices;
}

Tensor counting(const tt::Shape& shape, double first) {
  return tt::arange<double>(shape.numel()).view(shape) + first;
}

/// The same elements, with the first two dimensions swapped in memory.
Tensor strided(const Tensor& x) {
  return x.dim() < 2 ? x : x.transpose(0, 1).contiguous().transpose(0, 1);
}

/// The result, and the gradients of its weighted sum.
std::vector<Tensor> with_gradients(const Variable& result, const std::vector<Variable>& leaves) {
  result.backward(counting(result.shape(), 1));
  std::vector<Tensor> found{result.value()};
  for (const Variable& leaf : leaves) found.push_back(leaf.grad());
  return found;
}

struct Case {
  /// `outer` gives a view, which `inner` then indexes.
  tt::Shape shape;
  Indices outer;
  Indices inner;
  tt::Shape value_shape;

  [[nodiscard]] std::vector<Tensor> run(const std::string& way) const {
    const Tensor data = strided(counting(shape, 1));
    const Variable x(data, true);
    const Variable value(counting(value_shape, 1000), true);
    if (way == "read") return with_gradients(x[outer][inner], {x});
    if (way == "accumulate") {
      return with_gradients(x[outer].index_put(inner, value, true), {x, value});
    }
    if (way == "assign") {
      Variable h = x.clone();
      h[outer][inner] = value;
      return with_gradients(h, {x, value});
    }
    if (way == "write") data[outer][inner] = value.value();
    if (way == "fill") data[outer][inner] = -1;
    if (way == "multiply") data[outer][inner] *= value.value();
    return {data};
  }
};

}  // namespace

int main() {
  std::cout.precision(17);
  std::ifstream lines("cases.txt");
  for (std::string line; std::getline(lines, line);) {
    std::istringstream in(line);
    const auto way = read<std::string>(in);
    const Case one{read_list(in), read_indices(in), read_indices(in), read_list(in)};
    try {
      const char* separator = "[";
      for (const Tensor& result : one.run(way)) {
        std::cout << separator << '[' << result.shape();
        for (const double element : result.to_vector()) std::cout << ',' << element;
        std::cout << ']';
        separator = ",";
      }
      std::cout << "]\n";
    } catch (const tt::Error& error) {
      std::cout << tt::detail::json_string(error.what()) << '\n';
    }
  }
}
