// Matrix products.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "tinytensor/backend/cpu/matmul.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {
namespace detail {

/// The last two dimensions of a tensor.
template <class T>
struct MatrixView {
  Index rows;
  Index columns;
  typename kernel::Matmul<T>::Matrix elements;

  TINYTENSOR_NOINLINE static MatrixView of(const RawTensor& x) {
    return {
        x.shape[-2], x.shape[-1], {static_cast<const T*>(x.data()), x.strides[-2], x.strides[-1]}};
  }

  [[nodiscard]] MatrixView transposed() const {
    return {columns, rows, {elements.data, elements.column_stride, elements.row_stride}};
  }
};

/// `a b + bias`, in row-major order under `shape`. `bias` is null or one dense row.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> multiply(const MatrixView<T>& a, const MatrixView<T>& b,
                                       const Shape& shape, Device device, const T* bias = nullptr) {
  Tensor<T> c = empty<T>(shape, device);
  launch(device,
         kernel::Matmul<T>{
             a.rows, b.columns, a.columns, a.elements, b.elements, bias, c.mutable_data(), 1, {}});
  return c;
}

/// Multiplies the last two dimensions of `a` and `b`, whose inner sizes agree, and broadcasts the
/// others.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> multiply(const RawTensor& a, const RawTensor& b) {
  const auto left = MatrixView<T>::of(a);
  const auto right = MatrixView<T>::of(b);
  const auto leading = [](const Shape& shape) { return part(shape, 0, shape.rank() - 2); };
  const Shape batch = broadcast_shapes("matmul", leading(a.shape), leading(b.shape));
  Tensor<T> c = empty<T>(joined(batch, {left.rows, right.columns}), a.device());
  const StridedLoop<3> loop(
      batch, {leading(c.strides()), broadcast_strides(leading(a.shape), leading(a.strides), batch),
              broadcast_strides(leading(b.shape), leading(b.strides), batch)});
  launch(c.device(),
         kernel::Matmul<T>{left.rows, right.columns, left.columns, left.elements, right.elements,
                           nullptr, c.mutable_data(), batch.numel(), loop});
  return c;
}

/// Every dimension but the last, as the rows of one matrix.
template <Operand X>
TINYTENSOR_NOINLINE X as_rows(const X& x) {
  if (x.dim() == 2) return x;
  return reshape(x, {part(x.shape(), 0, x.dim() - 1).numel(), x.size(-1)});
}

template <Operand X>
X transposed(const X& x) {
  return transpose(x, -2, -1);
}

template <Operand X>
TINYTENSOR_NOINLINE X in_shape(const X& x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(x, shape);
}

/// The gradient of a column-major weight is computed transposed, and so needs no copy into the
/// weight's order.
inline bool is_column_major(const Shape& strides) {
  return strides.rank() == 2 && strides[0] == 1 && strides[1] > 1;
}

struct Matmul {
  static constexpr OpType type = OpType::matmul;
  static constexpr std::string_view torch = "{0} @ {1}";

  // A vector on the left is a row, and on the right a column.
  static Shape left_matrix(const Shape& a) { return a.rank() == 1 ? Shape{1, a[0]} : a; }
  static Shape right_matrix(const Shape& b) { return b.rank() == 1 ? Shape{b[0], 1} : b; }

  template <class T>
  static Tensor<T> forward(const Tensor<T>& a, const Tensor<T>& b) {
    const Shape& left = raw(a).shape;
    const Shape& right = raw(b).shape;
    check(!left.empty() && !right.empty(), "matmul: shapes ", left, " and ", right,
          " must each have a dimension");
    check(left[-1] == right_matrix(right)[-2], "matmul: ", left, " has ", left[-1],
          " columns, but ", right, " has ", right_matrix(right)[-2], " rows");
    if (b.dim() <= 2) {
      // One matrix on the right makes one product of all the rows on the left.
      const Tensor<T> c = multiply<T>(raw(as_rows(a)), raw(in_shape(b, right_matrix(right))));
      return in_shape(c, joined(part(left, 0, a.dim() - 1), part(right, 1, b.dim())));
    }
    const Tensor<T> c = multiply<T>(raw(in_shape(a, left_matrix(left))), raw(b));
    return a.dim() == 1 ? reshaped(c, erased(c.shape(), c.dim() - 2)) : c;
  }

  template <class T>
  static void backward(Backward<T>& op) {
    const Shape left = left_matrix(op.shape(0));
    const Shape right = right_matrix(op.shape(1));
    const int batch_rank = std::max(left.rank(), right.rank()) - 2;
    const Variable<T> grad =
        in_shape(op.grad, joined(part(op.grad.shape(), 0, batch_rank), {left[-2], right[-1]}));
    if (op.needs(0)) {
      const Variable<T> each = matmul(grad, transposed(in_shape(op.input(1), right)));
      op.give(0, in_shape(sum_to(each, left), op.shape(0)));
    }
    if (op.needs(1)) {
      const Variable<T> a = in_shape(op.input(0), left);
      if (is_column_major(op.strides(1))) {
        return op.give(1, transposed(matmul(transposed(as_rows(grad)), as_rows(a))));
      }
      const Variable<T> each = right.rank() == 2 ? matmul(transposed(as_rows(a)), as_rows(grad))
                                                 : matmul(transposed(a), grad);
      op.give(1, in_shape(sum_to(each, right), op.shape(1)));
    }
  }
};

/// A parameter's role in an error message, with the user's name for it if it has one.
template <Operand X>
TINYTENSOR_COLD std::string role(std::string_view what, [[maybe_unused]] const X& operand) {
  if constexpr (IsVariable<X>) {
    if (!operand.name().empty()) return text(what, " \"", operand.name(), '"');
  }
  return std::string(what);
}

struct Linear {
  static constexpr OpType type = OpType::linear;
  static constexpr std::size_t required = 2;
  bool has_bias;

  [[nodiscard]] std::string torch() const {
    return has_bias ? "F.linear({0}, {1}, {2})" : "F.linear({0}, {1})";
  }

  template <class X, class Weight>
  static void check_features(const X& x, const Weight& weight) {
    if (!x.defined() || !weight.defined()) return;
    if (x.dim() < 1 || weight.dim() != 2) {
      fail("linear: input ", x.shape(), " needs a dimension, and weight ", weight.shape(),
           " needs two");
    }
    if (x.size(-1) == weight.size(1)) return;
    fail("linear: input ", x.shape(), " has ", x.size(-1), " features, but ",
         role("weight", weight), ' ', weight.shape(), " expects ", weight.size(1));
  }

  template <class T>
  static Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) {
    check_features(x, weight);
    const Index outputs = weight.size(0);
    check(!bias.defined() || (bias.dim() == 1 && bias.size(0) == outputs), "linear: bias ",
          raw(bias).shape, " must have one element for each row of weight ", raw(weight).shape);
    using Matrix = MatrixView<T>;
    const auto times_weight = [&](const Tensor<T>& rows, const Tensor<T>& dense_bias) {
      return multiply(Matrix::of(raw(rows)), Matrix::of(raw(weight)).transposed(),
                      replaced(raw(x).shape, -1, outputs), x.device(), dense_bias.data());
    };
    if (x.dim() == 2 && bias.is_contiguous()) return times_weight(x, bias);
    return times_weight(as_rows(x), row_major(bias));
  }

  template <class T>
  static void backward(Backward<T>& op) {
    const Variable<T> grad = as_rows(op.grad);
    if (op.needs(2)) op.give(2, sum_to(grad, op.shape(2)));
    if (grad_mode()) {
      if (op.needs(0)) op.give(0, in_shape(linear(grad, transposed(op.input(1))), op.shape(0)));
      if (op.needs(1)) op.give(1, linear(transposed(grad), transposed(as_rows(op.input(0)))));
      return;
    }
    // The same without the views, which take longer than a small layer's products.
    const auto matrix = [](const Variable<T>& x) { return MatrixView<T>::of(node_of(x)->value); };
    const Device device = grad.device();
    if (op.needs(0))
      op.give_fused(0, multiply(matrix(grad), matrix(op.input(1)), op.shape(0), device));
    if (!op.needs(1)) return;
    const Variable<T> x = as_rows(op.input(0));
    const Shape& shape = op.shape(1);
    op.give_fused(1, is_column_major(op.strides(1))
                         ? transposed(multiply(matrix(x).transposed(), matrix(grad),
                                               {shape[1], shape[0]}, device))
                         : multiply(matrix(grad).transposed(), matrix(x), shape, device));
  }
};

}  // namespace detail

/// The matrix product, by PyTorch's rules for vectors and for broadcasting batches.
template <FloatingOperand A, OperandLike<A> B>
auto matmul(const A& a, const B& b) {
  return detail::apply(detail::Matmul{}, a, b);
}

/// `input weight^T + bias`, over the last dimension. An undefined bias is no bias.
template <FloatingOperand X, OperandLike<X> Weight,
          OperandLike<X> Bias = Tensor<detail::ElementOf<X>>>
auto linear(const X& input, const Weight& weight, const Bias& bias = {}) {
  detail::Linear::check_features(input, weight);
  return detail::apply(detail::Linear{bias.defined()}, input, weight, bias);
}

}  // namespace tinytensor
