// Views Eigen matrices as tensors and tensors as Eigen matrices, without copying.
#pragma once

#include <Eigen/Core>
#include <type_traits>
#include <utility>

#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor {
namespace detail {

using AnyStrides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;

/// An `Eigen::Map` that keeps a tensor's elements alive, so that it may be made from a temporary.
template <class Matrix>
class TensorMap : public Eigen::Map<Matrix, Eigen::Unaligned, AnyStrides> {
 public:
  using View = Eigen::Map<Matrix, Eigen::Unaligned, AnyStrides>;

  TensorMap(const View& view, Shared<Storage> storage) : View(view), storage_(std::move(storage)) {}
  TensorMap(const TensorMap&) = default;
  ~TensorMap() = default;

  // As for any map, assignment copies elements.
  using View::operator=;
  TensorMap& operator=(const TensorMap& other) {
    if (this != &other) View::operator=(static_cast<const View&>(other));
    return *this;
  }

 private:
  Shared<Storage> storage_;
};

template <class Matrix, class T>
TensorMap<Matrix> map_tensor(const char* op, const Tensor<T>& tensor, bool writable) {
  const Shape shape = tensor.shape();
  check(shape.rank() == 1 || shape.rank() == 2, op, ": shape ", shape,
        " must have one or two dimensions");
  check(tensor.device().is_cpu(), op, ": the tensor is on ", tensor.device(), ", not the cpu");
  const bool column = shape.rank() == 1;
  const AnyStrides strides(tensor.strides()[-1] * (column ? shape[0] : 1), tensor.strides()[0]);
  T* data = writable ? tensor.mutable_data() : const_cast<T*>(tensor.data());
  return {{data, shape[0], column ? 1 : shape[1], strides}, raw(tensor).storage};
}

}  // namespace detail

/// A tensor over the memory of a matrix, array, map or block of either storage order, which must
/// outlive it and every graph that uses it. A vector type gives one dimension, and others two.
/// Do not write to the tensor of a const matrix.
template <class Matrix>
requires((Matrix::Flags & Eigen::DirectAccessBit) !=
         0) Tensor<typename Matrix::Scalar> from_eigen(const Eigen::DenseBase<Matrix>& matrix) {
  const Matrix& view = matrix.derived();
  auto* data = const_cast<typename Matrix::Scalar*>(view.data());
  if constexpr (Matrix::IsVectorAtCompileTime) {
    return from_blob(data, Shape{view.size()}, Shape{view.innerStride()});
  } else {
    return from_blob(data, {view.rows(), view.cols()}, {view.rowStride(), view.colStride()});
  }
}

/// A temporary matrix would be gone before the tensor is used.
template <class Matrix>
void from_eigen(const Eigen::PlainObjectBase<Matrix>&& matrix) = delete;

/// A read-only `Eigen::Map` of a two-dimensional tensor with any strides; one dimension gives a
/// column. It keeps the tensor's elements alive.
template <Element T>
auto to_eigen(const Tensor<T>& tensor) {
  return detail::map_tensor<const Eigen::MatrixX<T>>("to_eigen", tensor, /*writable=*/false);
}

/// As `to_eigen`, but writable. Like `mutable_data()`, it marks the elements as changed.
template <Element T>
auto to_mutable_eigen(const Tensor<T>& tensor) {
  return detail::map_tensor<Eigen::MatrixX<T>>("to_mutable_eigen", tensor, /*writable=*/true);
}

}  // namespace tinytensor
