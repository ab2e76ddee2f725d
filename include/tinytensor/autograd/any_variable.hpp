// AnyVariable: a Variable whose element type is known only at run time.
#pragma once

#include <utility>

#include "tinytensor/autograd/variable.hpp"

namespace tinytensor {

/// A Tensor or Variable of any element type, for a list that mixes types: `model({ids, pixels})`.
/// Like a Variable, it is a handle on a node of the graph, so gradients pass through it.
class AnyVariable {
 public:
  /// An undefined one, such as an input that is left out.
  AnyVariable() = default;
  /// Refers to the variable's node. A float that autocast stores narrow is widened.
  template <Element T>
  AnyVariable(const Variable<T>& variable)
      : inside_(detail::node_of(detail::stored_as(variable, detail::dtype_of<T>))) {}
  /// A constant that shares the tensor's elements.
  template <Element T>
  AnyVariable(const Tensor<T>& tensor) : AnyVariable(Variable<T>(tensor)) {}

  /// Whether it refers to a value.
  [[nodiscard]] bool defined() const { return static_cast<bool>(inside_); }

  /// Whether it is defined, and its elements are `T`.
  template <Element T>
  [[nodiscard]] bool holds() const {
    return defined() && inside_->value.dtype == detail::dtype_of<T>;
  }

  /// The same node as a `Variable<T>`. It throws if the elements are of another type.
  template <Element T>
  [[nodiscard]] Variable<T> as() const {
    if (defined() && !holds<T>()) {
      detail::fail("AnyVariable: it holds ", inside_->value.dtype, ", not ", detail::dtype_of<T>);
    }
    return detail::variable<T>(inside_);
  }

 private:
  friend detail::Access;
  AnyVariable(detail::Access /*key*/, detail::NodePtr node) : inside_(std::move(node)) {}

  detail::NodePtr inside_;
};

namespace detail {

inline const NodePtr& node_of(const AnyVariable& variable) { return Access::inside(variable); }

/// A new leaf that shares the elements.
inline AnyVariable any_leaf(const RawTensor& value) {
  return Access::wrap<AnyVariable>(make_leaf(value));
}

}  // namespace detail
}  // namespace tinytensor
