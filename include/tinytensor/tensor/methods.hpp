// Turns the rows of method_list.hpp into the methods of Tensor and Variable.
//
// The ops lie in a higher layer, so this file cannot name them. A method calls its op by the bare
// name, which C++ looks up in the operand's namespace when the method is first used.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinytensor/core/device.hpp"
#include "tinytensor/core/operand.hpp"
#include "tinytensor/core/refusal.hpp"
#include "tinytensor/core/shape.hpp"

namespace tinytensor {

class Subscript;
template <Element T>
class NestedNumbers;
template <Element T>
struct ClampOptions;

namespace detail {

// `[]`, `index` and `index_put_`. They are defined in ops/subscript.hpp.
template <class X>
X read_subscript(const X& x, const Subscript& subscript);
template <class X, class Base>
X subscripted(Base&& base, const Subscript& subscript);
template <class X, class Value>
X& put_in_place(X& target, const Subscript& indices, const Value& value, bool accumulate);

/// Puts `result` in the place of `target`, and returns the target. Defined in ops/update.hpp.
template <class X, class Result>
X& update_in_place(std::string_view op, X& target, const Result& result);
/// The same for a temporary. A Tensor that nothing else sees gives way to a Variable.
template <class X, class Result>
Result update_temporary(std::string_view op, X& target, bool seen_elsewhere, const Result& result);
template <Operand X>
bool is_seen_elsewhere(const X& handle);

}  // namespace detail

// Inside a method, the op's name would mean the method itself. Each method hides that meaning
// behind one of these declarations, which no call matches.
namespace detail::op_names_only {

#define TINYTENSOR_METHOD(name, ...) void name();
#define TINYTENSOR_SIZES_METHOD TINYTENSOR_METHOD
#define TINYTENSOR_WRITING_METHOD TINYTENSOR_METHOD
#define TINYTENSOR_IN_PLACE_METHOD(...)
#define TINYTENSOR_COLLECTING_METHOD(...)
#include "tinytensor/tensor/method_list.hpp"
#undef TINYTENSOR_COLLECTING_METHOD
#undef TINYTENSOR_IN_PLACE_METHOD
#undef TINYTENSOR_WRITING_METHOD
#undef TINYTENSOR_SIZES_METHOD
#undef TINYTENSOR_METHOD

template <class To>
void cast();
void to();
void where();

}  // namespace detail::op_names_only

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TINYTENSOR_CALL(name, ...)     \
  {                                    \
    using detail::op_names_only::name; \
    return name(__VA_ARGS__);          \
  }

// An argument in braces gets the default type of its template parameter. Each number of arguments
// has an overload, so that the op's own default arguments apply.
#define TINYTENSOR_UP_TO_0(name) auto name() const TINYTENSOR_CALL(name, self())
#define TINYTENSOR_UP_TO_1(name, TA) \
  TINYTENSOR_UP_TO_0(name)           \
  template <class A = TA>            \
  auto name(A&& a) const TINYTENSOR_CALL(name, self(), a)
#define TINYTENSOR_UP_TO_2(name, TA, TB) \
  TINYTENSOR_UP_TO_1(name, TA)           \
  template <class A = TA, class B = TB>  \
  auto name(A&& a, B&& b) const TINYTENSOR_CALL(name, self(), a, b)
#define TINYTENSOR_UP_TO_3(name, TA, TB, TC)          \
  TINYTENSOR_UP_TO_2(name, TA, TB)                    \
  template <class A = TA, class B = TB, class C = TC> \
  auto name(A&& a, B&& b, C&& c) const TINYTENSOR_CALL(name, self(), a, b, c)
#define TINYTENSOR_UP_TO_4(name, TA, TB, TC, TD)                    \
  TINYTENSOR_UP_TO_3(name, TA, TB, TC)                              \
  template <class A = TA, class B = TB, class C = TC, class D = TD> \
  auto name(A&& a, B&& b, C&& c, D&& d) const TINYTENSOR_CALL(name, self(), a, b, c, d)

#define TINYTENSOR_TYPED_0(name) \
  template <class... Rest>       \
  auto name(Rest&&... rest) const TINYTENSOR_CALL(name, self(), rest...)
#define TINYTENSOR_TYPED_1(name, TA)     \
  TINYTENSOR_UP_TO_0(name)               \
  template <class A = TA, class... Rest> \
  auto name(A&& a, Rest&&... rest) const TINYTENSOR_CALL(name, self(), a, rest...)
#define TINYTENSOR_TYPED_2(name, TA, TB)               \
  TINYTENSOR_UP_TO_1(name, TA)                         \
  template <class A = TA, class B = TB, class... Rest> \
  auto name(A&& a, B&& b, Rest&&... rest) const TINYTENSOR_CALL(name, self(), a, b, rest...)
#define TINYTENSOR_TYPED_3(name, TA, TB, TC)                         \
  TINYTENSOR_UP_TO_2(name, TA, TB)                                   \
  template <class A = TA, class B = TB, class C = TC, class... Rest> \
  auto name(A&& a, B&& b, C&& c, Rest&&... rest)                     \
      const TINYTENSOR_CALL(name, self(), a, b, c, rest...)
#define TINYTENSOR_TYPED_4(name, TA, TB, TC, TD)                                   \
  TINYTENSOR_UP_TO_3(name, TA, TB, TC)                                             \
  template <class A = TA, class B = TB, class C = TC, class D = TD, class... Rest> \
  auto name(A&& a, B&& b, C&& c, D&& d, Rest&&... rest)                            \
      const TINYTENSOR_CALL(name, self(), a, b, c, d, rest...)
#define TINYTENSOR_TYPED_5(name, TA, TB, TC, TD, TE)                              \
  TINYTENSOR_UP_TO_4(name, TA, TB, TC, TD)                                        \
  template <class A = TA, class B = TB, class C = TC, class D = TD, class E = TE> \
  auto name(A&& a, B&& b, C&& c, D&& d, E&& e) const TINYTENSOR_CALL(name, self(), a, b, c, d, e)

#define TINYTENSOR_SEVENTH(a, b, c, d, e, f, seventh, ...) seventh
#define TINYTENSOR_METHOD(...)                                                                \
  TINYTENSOR_SEVENTH(__VA_ARGS__, TINYTENSOR_TYPED_5, TINYTENSOR_TYPED_4, TINYTENSOR_TYPED_3, \
                     TINYTENSOR_TYPED_2, TINYTENSOR_TYPED_1, TINYTENSOR_TYPED_0, )            \
  (__VA_ARGS__)

// clang-format off
#define TINYTENSOR_SIZES_METHOD(name)                                      \
  auto name(const Shape& sizes) const TINYTENSOR_CALL(name, self(), sizes) \
  template <WholeNumber... Sizes>                                          \
  auto name(Sizes... sizes) const TINYTENSOR_CALL(name, self(), Shape{Integer(sizes)...})

#define TINYTENSOR_WRITING_METHOD(name)    \
  template <class... Rest>                 \
  const Self& name(Rest&&... rest) const { \
    using detail::op_names_only::name;     \
    name(self(), rest...);                 \
    return self();                         \
  }

#define TINYTENSOR_ON_TARGET(name, ...) \
  { return detail::update_in_place(#name "_", self(), name(__VA_ARGS__)); }
// The op's node may hold the temporary, so it is looked at first.
#define TINYTENSOR_ON_TEMPORARY(name, ...)                                       \
  {                                                                              \
    const bool seen = self().defined() && detail::is_seen_elsewhere(self());     \
    return detail::update_temporary(#name "_", self(), seen, name(__VA_ARGS__)); \
  }
#define TINYTENSOR_UPDATE_0(Qualifiers, update, name)      \
  template <class... Rest>                                 \
  decltype(auto) name##_(Rest&&... rest) Qualifiers update(name, rest...)
#define TINYTENSOR_UPDATE_2(Qualifiers, update, name, TA, TB) \
  TINYTENSOR_UPDATE_0(Qualifiers, update, name)               \
  template <class A = TA, class B = TB>                       \
  decltype(auto) name##_(A&& a, B&& b) Qualifiers update(name, a, b)
#define TINYTENSOR_UPDATE_3(Qualifiers, update, name, TA, TB, TC) \
  TINYTENSOR_UPDATE_0(Qualifiers, update, name)                   \
  template <class A = TA, class B = TB, class C = TC>             \
  decltype(auto) name##_(A&& a, B&& b, C&& c) Qualifiers update(name, a, b, c)
#define TINYTENSOR_UPDATE_4(Qualifiers, update, name, TA, TB, TC, TD) \
  TINYTENSOR_UPDATE_0(Qualifiers, update, name)                       \
  template <class A = TA, class B = TB, class C = TC, class D = TD>   \
  decltype(auto) name##_(A&& a, B&& b, C&& c, D&& d) Qualifiers update(name, a, b, c, d)
#define TINYTENSOR_UPDATE_5(Qualifiers, update, name, TA, TB, TC, TD, TE)         \
  TINYTENSOR_UPDATE_0(Qualifiers, update, name)                                   \
  template <class A = TA, class B = TB, class C = TC, class D = TD, class E = TE> \
  decltype(auto) name##_(A&& a, B&& b, C&& c, D&& d, E&& e) Qualifiers update(name, a, b, c, d, e)
#define TINYTENSOR_UPDATE(Qualifiers, update, ...)                                               \
  TINYTENSOR_SEVENTH(__VA_ARGS__, TINYTENSOR_UPDATE_5, TINYTENSOR_UPDATE_4, TINYTENSOR_UPDATE_3, \
                     TINYTENSOR_UPDATE_2, , TINYTENSOR_UPDATE_0, )                               \
  (Qualifiers, update, __VA_ARGS__)

// Only a Variable that is not const can be rebound, so each has a form for that.
#define TINYTENSOR_IN_PLACE_METHOD(...)                  \
  TINYTENSOR_UPDATE(, TINYTENSOR_ON_TARGET, __VA_ARGS__) \
  TINYTENSOR_UPDATE(const, TINYTENSOR_ON_TARGET, __VA_ARGS__)
#define TINYTENSOR_COLLECTING_METHOD(...)                      \
  TINYTENSOR_UPDATE(&, TINYTENSOR_ON_TARGET, __VA_ARGS__)      \
  TINYTENSOR_UPDATE(const&, TINYTENSOR_ON_TARGET, __VA_ARGS__) \
  TINYTENSOR_UPDATE(&&, TINYTENSOR_ON_TEMPORARY, __VA_ARGS__)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

/// The ops as methods of `Self`, a Tensor or Variable of `T`. Each takes the arguments of the
/// function of its name, after the first.
template <class Self, class T>
class OpMethods {
 public:
#include "tinytensor/tensor/method_list.hpp"

  /// Indexes as PyTorch does: `x[0]`, `x[mask]`, `x[{Slice(), indices}]`. Integers and slices give
  /// a view, and masks and index tensors a copy. Assigning to either, in the same statement, writes
  /// into this value.
  Self operator[](Subscript&& subscript) & { return detail::subscripted<Self>(self(), subscript); }
  Self operator[](Subscript&& subscript) const& {
    return detail::subscripted<Self>(self(), subscript);
  }
  Self operator[](Subscript&& subscript) && {
    return detail::subscripted<Self>(std::move(self()), subscript);
  }

  /// LibTorch's spelling of `(*this)[subscript]`, for reading.
  [[nodiscard]] Self index(const Subscript& subscript) const {
    return detail::read_subscript(self(), subscript);
  }

  /// `(*this)[indices] = values`. With `accumulate` the values are added, also where a position is
  /// named twice.
  template <class Value>
  Self& index_put_(const Subscript& indices, const Value& values, Flag accumulate = false) {
    return detail::put_in_place(self(), indices, values, accumulate);
  }
  template <class Value>
  const Self& index_put_(const Subscript& indices, const Value& values,
                         Flag accumulate = false) const {
    return detail::put_in_place(self(), indices, values, accumulate);
  }

  /// This could mean every dimension or none. For every one, write `squeeze()`.
  void squeeze(EmptyBraces dims) const = delete;

  /// `clamp` with its bounds by name, as in `x.clamp({.min = 0})`.
  template <class Options = ClampOptions<T>>
  Self clamp(const std::type_identity_t<Options>& options) const {
    return clamp(options.min, options.max);
  }

  /// The elements as vectors nested `Rank` deep. It throws for any other number of dimensions.
  template <int Rank = 1>
  [[nodiscard]] auto tolist() const {
    detail::check(self().dim() == Rank, "tolist: shape ", self().shape(), " needs tolist<",
                  self().dim(), ">(); to_vector() gives the elements of any shape");
    if constexpr (Rank == 0) {
      return self().item();
    } else if constexpr (Rank == 1) {
      return self().to_vector();
    } else {
      const auto host = self().detach().cpu();
      std::vector<decltype(host.template tolist<Rank - 1>())> rows;
      for (std::int64_t i = 0; i < host.size(0); ++i) {
        rows.push_back(host.select(0, i).template tolist<Rank - 1>());
      }
      return rows;
    }
  }

  /// `where(condition, *this, other)`.
  template <class Condition, class Other>
  auto where(const Condition& condition, const Other& other) const {
    using detail::op_names_only::where;
    return where(condition, self(), other);
  }

  /// `cast<To>(*this)`, which is PyTorch's `to(dtype)`.
  template <Element To>
  auto to() const {
    using detail::op_names_only::cast;
    return cast<To>(self());
  }
  /// This value if it is on `device` already, or else a copy there.
  [[nodiscard]] auto to(Device device) const {
    using detail::op_names_only::to;
    return to(self(), device);
  }
  /// This value with the element type and the device of `other`.
  template <Operand Other>
  auto to(const Other& other) const {
    return type_as(other).to(other.device());
  }
  /// `to(Device::cpu())`.
  [[nodiscard]] auto cpu() const { return self().to(Device::cpu()); }
  /// `to(Device::cuda(index))`.
  [[nodiscard]] auto cuda(int index = 0) const { return self().to(Device::cuda(index)); }

  /// Refused: `if (x > 0)`, which could ask about any element or all.
  TINYTENSOR_REFUSE((), "a tensor is no condition: write x.item(), or x.defined()",
                    explicit operator bool() const);

 private:
  [[nodiscard]] Self& self() { return static_cast<Self&>(*this); }
  [[nodiscard]] const Self& self() const { return static_cast<const Self&>(*this); }
};

#undef TINYTENSOR_COLLECTING_METHOD
#undef TINYTENSOR_IN_PLACE_METHOD
#undef TINYTENSOR_WRITING_METHOD
#undef TINYTENSOR_SIZES_METHOD
#undef TINYTENSOR_METHOD
#undef TINYTENSOR_UPDATE
#undef TINYTENSOR_UPDATE_5
#undef TINYTENSOR_UPDATE_4
#undef TINYTENSOR_UPDATE_3
#undef TINYTENSOR_UPDATE_2
#undef TINYTENSOR_UPDATE_0
#undef TINYTENSOR_ON_TEMPORARY
#undef TINYTENSOR_ON_TARGET
#undef TINYTENSOR_SEVENTH
#undef TINYTENSOR_TYPED_5
#undef TINYTENSOR_TYPED_4
#undef TINYTENSOR_TYPED_3
#undef TINYTENSOR_TYPED_2
#undef TINYTENSOR_TYPED_1
#undef TINYTENSOR_TYPED_0
#undef TINYTENSOR_UP_TO_4
#undef TINYTENSOR_UP_TO_3
#undef TINYTENSOR_UP_TO_2
#undef TINYTENSOR_UP_TO_1
#undef TINYTENSOR_UP_TO_0
#undef TINYTENSOR_CALL

}  // namespace tinytensor
