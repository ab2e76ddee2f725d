// Context: the tensors that a custom op's kernels read and save.
#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/kernels.hpp"
#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor {

namespace detail {
template <class T, class... More>
class TypedOp;
}

/// What a custom op's kernels may read. Tensors are contiguous and row-major, but for the inputs
/// that the op declares as strided. `T` is the type of the op's first result.
template <Element T>
class Context {
 public:
  /// The number of inputs.
  [[nodiscard]] std::size_t input_count() const { return tensors_.inputs.size(); }

  /// An input; name its type unless that is `T`, as in `input<std::int64_t>(1)`.
  template <Element U = T>
  [[nodiscard]] Tensor<U> input(std::size_t index) const {
    return pick<U>(tensors_.inputs, "input ", index);
  }

  /// Keeps a tensor for the backward kernel.
  template <Element U>
  void save(const Tensor<U>& tensor) {
    detail::check(tensor.defined(), tensors_.op, ": cannot save an undefined tensor");
    tensors_.saved.push_back(detail::raw(tensor));
  }

  /// What the forward kernel saved, in the order that it did.
  template <Element U = T>
  [[nodiscard]] Tensor<U> saved(std::size_t index) const {
    return pick<U>(tensors_.saved, "saved tensor ", index);
  }

  /// A result of the forward kernel.
  template <Element U = T>
  [[nodiscard]] Tensor<U> output(std::size_t index = 0) const {
    detail::check(!tensors_.results.empty(), tensors_.op,
                  ": there is no output until forward has returned");
    return pick<U>(tensors_.results, "output ", index);
  }

 private:
  template <class First, class... More>
  friend class detail::TypedOp;

  explicit Context(detail::KernelTensors tensors) : tensors_(std::move(tensors)) {}

  template <class U>
  [[nodiscard]] Tensor<U> pick(const detail::List<detail::RawTensor>& list, std::string_view what,
                               std::size_t index) const {
    detail::check(index < list.size(), tensors_.op, ": there is no ", what, index, ", only ",
                  list.size());
    detail::check(list[index].defined(), tensors_.op, ": ", what, index,
                  " has been updated again since forward returned; save what backward needs of it");
    detail::check(list[index].dtype == detail::dtype_of<U>, tensors_.op, ": ", what, index,
                  " holds ", list[index].dtype, ", not ", detail::dtype_of<U>);
    return detail::typed<U>(list[index]);
  }

  detail::KernelTensors tensors_;
};

}  // namespace tinytensor
