// Readable printing of tensors.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <ostream>
#include <string>
#include <vector>

#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor {
namespace detail {

/// Lays a tensor out in nested brackets with aligned columns, showing only the edges of a big one.
template <class T>
class Printer {
 public:
  explicit Printer(const Tensor<T>& tensor) : tensor_(tensor.to(Device::cpu())) {}

  std::string print() {
    if (tensor_.numel() == 0) return text("tensor([], shape=", tensor_.shape());
    lay_out({});
    std::vector<std::string> cells;
    std::size_t width = 0;
    const bool scientific = needs_exponent();
    for (const T value : shown_) {
      cells.push_back(format(value, scientific));
      width = std::max(width, cells.back().size());
    }
    std::string out = "tensor(";
    auto cell = cells.begin();
    for (const char symbol : layout_) {
      if (symbol != placeholder) {
        out += symbol;
        continue;
      }
      out += std::string(width - cell->size(), ' ') + *cell;
      ++cell;
    }
    return abridged() ? text(out, ", shape=", tensor_.shape()) : out;
  }

 private:
  static constexpr char placeholder = '#';
  static constexpr Index edge = 3;
  static constexpr Index cells_per_line = 8;

  [[nodiscard]] bool abridged() const { return tensor_.numel() > 1000; }

  void lay_out(const Shape& index) {
    const int depth = index.rank();
    if (depth == tensor_.dim()) {
      shown_.push_back(tensor_.at(index));
      layout_ += placeholder;
      return;
    }
    const auto inner = static_cast<std::size_t>(tensor_.dim() - depth - 1);
    const std::string new_line = "," + std::string(std::max<std::size_t>(inner, 1), '\n') +
                                 std::string(index.size() + sizeof("tensor("), ' ');
    const Index size = tensor_.size(depth);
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

  [[nodiscard]] bool needs_exponent() const {
    return std::any_of(shown_.begin(), shown_.end(), [](T value) {
      const double size = std::abs(static_cast<double>(value));
      return std::isfinite(size) && size != 0 && (size < 1e-4 || size >= 1e8);
    });
  }

  static std::string format(T value, [[maybe_unused]] bool scientific) {
    if constexpr (Floating<T>) {
      if (std::isnan(value)) return "nan";
      std::array<char, 32> digits{};
      const auto style = scientific ? std::chars_format::scientific : std::chars_format::fixed;
      return {digits.data(),
              std::to_chars(digits.data(), digits.data() + digits.size(), value, style, 4).ptr};
    } else {
      return text(value);
    }
  }

  Tensor<T> tensor_;
  std::string layout_;
  std::vector<T> shown_;
};

/// All of a tensor's printed form but the closing bracket.
template <class T>
std::string describe(const Tensor<T>& tensor) {
  if (!tensor.defined()) return "tensor(undefined";
  std::string out = Printer<T>(tensor).print();
  if constexpr (std::same_as<T, double>) out += ", dtype=float64";
  return tensor.device().is_cpu() ? out : text(out, ", device=", tensor.device());
}

}  // namespace detail

/// Prints much as PyTorch does. Above 1,000 elements only the edges are shown.
template <Element T>
std::ostream& operator<<(std::ostream& out, const Tensor<T>& tensor) {
  return out << detail::describe(tensor) << ')';
}

}  // namespace tinytensor
