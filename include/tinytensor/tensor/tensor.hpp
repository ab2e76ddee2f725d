// Tensor<T>: a strided view of shared storage.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tinytensor/core/operand.hpp"
#include "tinytensor/core/refusal.hpp"
#include "tinytensor/tensor/methods.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor {
namespace detail {

/// Copies `source`, an operand or a number, into `target`, a temporary Tensor or Variable. Defined
/// in ops/in_place.hpp, which tensor/ cannot include.
template <class Target, class Source>
void assign_to_temporary(const Target& target, const Source& source);

/// The library's way into the private side of Tensor and Variable.
struct Access {
  template <class Handle>
  static const auto& inside(const Handle& handle) {
    return handle.inside_;
  }
  template <class Handle, class... Inside>
  static Handle wrap(Inside&&... inside) {
    return Handle(Access{}, std::forward<Inside>(inside)...);
  }
  /// Returns `handle`, and tells the address at which the caller gets it.
  template <class Handle>
  static Handle place(Handle&& handle, const void*& address) {
    return Handle(Access{}, std::forward<Handle>(handle), address);
  }
};

template <class T>
const RawTensor& raw(const Tensor<T>& tensor) {
  return Access::inside(tensor);
}

/// The caller vouches that `tensor` holds `T`, or is undefined.
template <class T>
Tensor<T> typed(RawTensor&& tensor) {
  return Access::wrap<Tensor<T>>(std::move(tensor));
}

template <class T>
Tensor<T> typed(const RawTensor& tensor) {
  return Access::wrap<Tensor<T>>(tensor);
}

// The parts of Tensor<T> that do not depend on T.

/// Uninitialised elements on the host. It throws unless `shape` has `count` of them.
RawTensor allocate_for_values(DType dtype, const Shape& shape, std::size_t count);
/// Throws unless the tensor has exactly one element.
void check_single(const RawTensor& tensor);
/// How many elements past the first the one at `index` lies. It throws if there is none.
Index offset_of(const RawTensor& tensor, const Shape& index);
/// Copies to `out` the element that lies `offset` past the first, from whatever device.
void fetch_element(const RawTensor& tensor, Index offset, void* out);
/// What `from_blob` does.
RawTensor borrow(void* data, DType dtype, const Shape& shape, const Shape& strides, Device device);

}  // namespace detail

/// An array of any rank up to `max_rank`. Copies and views share their elements; `clone` does not.
template <Element T = float>
class Tensor : public OpMethods<Tensor<T>, T> {
 public:
  /// The element type.
  using value_type = T;

  /// An undefined tensor, such as the gradient of a leaf that has none.
  Tensor() noexcept {}  // NOLINT(modernize-use-equals-default): as in RawTensor

  /// Copies `values`, which are in row-major order.
  Tensor(const Shape& shape, const std::vector<T>& values)
      : inside_(detail::allocate_for_values(detail::dtype_of<T>, shape, values.size())) {
    T* out = static_cast<T*>(inside_.mutable_data());
    for (const T value : values) *out++ = value;
  }

  /// A copy shares the elements.
  Tensor(const Tensor&) = default;
  /// Leaves the original undefined.
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;

  /// A named Tensor becomes a handle on the other's elements; its own are not written to.
  Tensor& operator=(const Tensor&) & = default;
  /// The same, and leaves the other undefined.
  Tensor& operator=(Tensor&&) & noexcept = default;
  /// Refused: one floating-point type from another.
  TINYTENSOR_REFUSE((OtherFloating<T> Other),
                    "these types do not mix: write cast<float>(x) or cast<double>(x)",
                    Tensor& operator=(const Other&) &);
  /// Refused: the Tensor would silently be outside the graph.
  TINYTENSOR_REFUSE((std::same_as<Variable<T>> Other),
                    "a Tensor carries no gradient: use a Variable, or write x.value()",
                    Tensor& operator=(const Other&) & requires Floating<T>);

  /// Assigning to a temporary view writes into it: `slice(cache, 0, 0, 2) = keys`. The source is
  /// broadcast. It throws if no other tensor would see the change, as in `(a + b) = c`.
  // NOLINTNEXTLINE(misc-unconventional-assign-operator,cert-oop54-cpp): it may overlap the source
  Tensor&& operator=(const Tensor& source) && {
    detail::assign_to_temporary(*this, source);
    return std::move(*this);
  }
  /// The same from a number, a lower element type, or a Variable that records no gradient.
  template <class Source>
  requires Scalar<Source> || std::same_as<Source, Variable<T>> || WidensTo<Source, T>
      // NOLINTNEXTLINE(misc-unconventional-assign-operator)
      Tensor && operator=(const Source& source) && {
    detail::assign_to_temporary(*this, source);
    return std::move(*this);
  }

  /// False for a default-constructed Tensor.
  [[nodiscard]] bool defined() const { return inside_.defined(); }
  /// The size of each dimension.
  [[nodiscard]] Shape shape() const { return inside_.shape; }
  /// The distance between neighbours along each dimension, in elements.
  [[nodiscard]] Shape strides() const { return inside_.strides; }
  /// The number of dimensions.
  [[nodiscard]] int dim() const { return inside_.shape.rank(); }
  /// One dimension's size; a negative one counts from the end.
  [[nodiscard]] std::int64_t size(std::int64_t dim) const { return inside_.shape[dim]; }
  /// `shape()`.
  [[nodiscard]] Shape size() const { return shape(); }
  /// One dimension's stride.
  [[nodiscard]] std::int64_t stride(std::int64_t dim) const { return strides()[dim]; }
  /// The number of elements.
  [[nodiscard]] std::int64_t numel() const { return inside_.numel(); }
  /// Where the elements are.
  [[nodiscard]] Device device() const { return inside_.device(); }
  /// Whether the elements lie in row-major order with no gaps.
  [[nodiscard]] bool is_contiguous() const { return inside_.is_contiguous(); }

  /// The first element; the others lie at `strides()`. Call `contiguous()` first for row-major.
  [[nodiscard]] const T* data() const { return static_cast<const T*>(inside_.data()); }
  /// As `data()`, and marks the elements as changed, so that graphs which used them can tell.
  [[nodiscard]] T* mutable_data() const {
    if (inside_.defined()) inside_.storage->lend();
    return static_cast<T*>(inside_.mutable_data());
  }

  /// This tensor if it is row-major already, or else a row-major copy.
  [[nodiscard]] Tensor contiguous() const {
    return detail::typed<T>(detail::as_view_of(inside_, detail::contiguous(inside_)));
  }
  /// A copy that shares nothing.
  [[nodiscard]] Tensor clone() const { return detail::typed<T>(detail::clone(inside_)); }
  /// This tensor if it is on `device` already, or else a copy there.
  [[nodiscard]] Tensor to(Device device) const {
    return detail::typed<T>(detail::to_device(inside_, device));
  }
  using OpMethods<Tensor, T>::to;

  /// This tensor, which is in no graph.
  [[nodiscard]] Tensor detach() const { return *this; }
  /// A leaf that shares the elements. Unlike in PyTorch, it is the result that learns.
  template <class Leaf = Variable<T>>
  [[nodiscard]] Leaf requires_grad_(bool required = true) const {
    return Leaf(*this, required);
  }

  /// The elements in row-major order.
  [[nodiscard]] std::vector<T> to_vector() const {
    detail::note_read(inside_);
    const Tensor host = detail::typed<T>(detail::on_host(inside_));
    return std::vector<T>(host.data(), host.data() + host.numel());
  }

  /// The only element.
  [[nodiscard]] T item() const {
    detail::check_single(inside_);
    return element(0);
  }

  /// The same, converted to `U`.
  template <Scalar U>
  [[nodiscard]] U item() const {
    return static_cast<U>(item());
  }
  /// One element; a negative index counts from the end.
  [[nodiscard]] T at(const Shape& index) const {
    return element(detail::offset_of(inside_, index));
  }

 private:
  friend detail::Access;
  Tensor(detail::Access /*key*/, const detail::RawTensor& tensor) : inside_(tensor) {}
  Tensor(detail::Access /*key*/, detail::RawTensor&& tensor) : inside_(std::move(tensor)) {}
  Tensor(detail::Access /*key*/, const Shape& shape, Device device)
      : inside_(detail::dtype_of<T>, shape, device) {}
  Tensor(detail::Access /*key*/, Tensor&& other, const void*& address) : Tensor(std::move(other)) {
    address = this;
  }

  [[nodiscard]] T element(std::int64_t offset) const {
    if (device().is_cpu()) return data()[offset];
    T value{};
    detail::fetch_element(inside_, offset, &value);
    return value;
  }

  detail::RawTensor inside_;
};

/// A view of the caller's memory, which must outlive it and every graph that uses it.
/// `strides` are in elements.
template <Element T>
Tensor<T> from_blob(T* data, const Shape& shape, const Shape& strides, Device device = {}) {
  return detail::typed<T>(detail::borrow(data, detail::dtype_of<T>, shape, strides, device));
}

/// A view of the caller's row-major memory.
template <Element T>
Tensor<T> from_blob(T* data, const Shape& shape, Device device = {}) {
  detail::check_shape("from_blob", shape);
  return from_blob(data, shape, detail::row_major_strides(shape), device);
}

namespace detail {

/// The same storage under another shape, starting `skip` elements on.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> view(const Tensor<T>& tensor, const Shape& shape,
                                   const Shape& strides, Index skip = 0) {
  return typed<T>(raw(tensor).view(shape, strides, skip));
}

/// As `item()`, for a number that only decides whether to throw. An export need not refuse it.
template <class T>
T item_to_check(const Tensor<T>& single) {
  T value{};
  fetch_element(raw(single), 0, &value);
  return value;
}

/// Uninitialised elements with the given dense strides.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> empty_strided(const Shape& shape, const Shape& strides,
                                            Device device) {
  return typed<T>(RawTensor::allocate(dtype_of<T>, shape, strides, device));
}

}  // namespace detail
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/tensor/tensor.ipp"
#endif
