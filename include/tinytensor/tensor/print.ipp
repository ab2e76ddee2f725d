// Defines what print.hpp declares.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>

#include "tinytensor/core/list.hpp"
#include "tinytensor/tensor/print.hpp"

namespace tinytensor::detail {

/// Lays a tensor out in nested brackets with aligned columns, showing only the edges of a big one.
class Printer {
 public:
  explicit Printer(const RawTensor& tensor) : tensor_(to_device(tensor, Device::cpu())) {}

  std::string print() {
    if (tensor_.numel() == 0) return text("tensor([], shape=", tensor_.shape);
    lay_out({});
    bool scientific = false;
    for (const Index offset : shown_) scientific = scientific || needs_exponent(offset);
    std::size_t width = 0;
    for (const Index offset : shown_) width = std::max(width, cell(offset, scientific).size());
    std::string out = "tensor(";
    std::size_t next = 0;
    for (const char symbol : layout_) {
      if (symbol != placeholder) {
        out += symbol;
        continue;
      }
      const std::string number = cell(shown_[next++], scientific);
      out.append(width - number.size(), ' ').append(number);
    }
    return abridged() ? text(out, ", shape=", tensor_.shape) : out;
  }

 private:
  static constexpr char placeholder = '#';
  static constexpr Index edge = 3;
  static constexpr Index cells_per_line = 8;

  [[nodiscard]] bool abridged() const { return tensor_.numel() > 1000; }

  /// Adds the part of the tensor whose indices start with `index`.
  void lay_out(const Shape& index) {
    const int depth = index.rank();
    if (depth == tensor_.shape.rank()) {
      shown_.push_back(offset_of(tensor_, index));
      layout_ += placeholder;
      return;
    }
    const auto inner = static_cast<std::size_t>(tensor_.shape.rank() - depth - 1);
    const std::string new_line = "," + std::string(std::max<std::size_t>(inner, 1), '\n') +
                                 std::string(index.size() + sizeof("tensor("), ' ');
    const Index size = tensor_.shape[depth];
    layout_ += '[';
    for (Index i = 0; i < size; ++i) {
      const std::string gap = inner > 0 || i % cells_per_line == 0 ? new_line : ", ";
      if (i > 0) layout_ += inner == 0 && abridged() ? ", " : gap;
      if (abridged() && i == edge && size > 2 * edge) {
        layout_ += "..." + gap;
        i = size - edge;
      }
      lay_out(joined(index, {i}));
    }
    layout_ += ']';
  }

  [[nodiscard]] double number_at(Index offset) const {
    double number = 0;
    read_numbers(tensor_.dtype, tensor_.data(), offset, 1, &number);
    return number;
  }

  [[nodiscard]] bool needs_exponent(Index offset) const {
    const double size = std::abs(number_at(offset));
    return std::isfinite(size) && size != 0 && (size < 1e-4 || size >= 1e8);
  }

  [[nodiscard]] std::string cell(Index offset, bool scientific) const {
    if (is_floating(tensor_.dtype)) return with_four_decimals(number_at(offset), scientific);
    if (tensor_.dtype == DType::boolean) return text(number_at(offset) != 0);
    // A double holds any narrower integer exactly.
    if (is_narrow(tensor_.dtype)) return text(static_cast<Index>(number_at(offset)));
    return text(static_cast<const Index*>(tensor_.data())[offset]);
  }

  static std::string with_four_decimals(double value, bool scientific) {
    if (std::isnan(value)) return "nan";
    std::array<char, 32> digits{};
    const auto style = scientific ? std::chars_format::scientific : std::chars_format::fixed;
    return {digits.data(),
            std::to_chars(digits.data(), digits.data() + digits.size(), value, style, 4).ptr};
  }

  RawTensor tensor_;
  /// Brackets, commas and spaces, with a `placeholder` for each element that is shown.
  std::string layout_;
  /// Those elements' offsets.
  List<Index> shown_;
};

TINYTENSOR_DEFINE_COLD std::string describe(const RawTensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined";
  std::string out = Printer(tensor).print();
  // As in PyTorch, the type is left out where the elements themselves would suggest it.
  const DType dtype = tensor.dtype;
  if (dtype != DType::float32 && dtype != DType::int64 && dtype != DType::boolean) {
    out += text(", dtype=", dtype);
  }
  return tensor.device().is_cpu() ? out : text(out, ", device=", tensor.device());
}

}  // namespace tinytensor::detail
