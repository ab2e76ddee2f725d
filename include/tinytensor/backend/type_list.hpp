// Lists of types, from which backend/kernels.hpp is made.
#pragma once

#include <cstddef>

namespace tinytensor::detail::kernel {

template <class... Types>
struct TypeList {};

template <class... Lists>
struct Joined;

template <class... Types>
struct Joined<TypeList<Types...>> {
  using List = TypeList<Types...>;
};

template <class... First, class... Second, class... Lists>
struct Joined<TypeList<First...>, TypeList<Second...>, Lists...>
    : Joined<TypeList<First..., Second...>, Lists...> {};

// The same in fewer steps, for each of which the compiler makes a class.
template <class... A, class... B, class... C, class... D, class... E, class... F, class... Lists>
struct Joined<TypeList<A...>, TypeList<B...>, TypeList<C...>, TypeList<D...>, TypeList<E...>,
              TypeList<F...>, Lists...>
    : Joined<TypeList<A..., B..., C..., D..., E..., F...>, Lists...> {};

/// One list with the types of all the given ones.
template <class... Lists>
using Join = typename Joined<Lists...>::List;

inline constexpr std::size_t not_listed = ~std::size_t{0};

/// Where `Wanted` stands in a list, or `not_listed`.
template <class Wanted, class... Types>
constexpr std::size_t position_of(TypeList<Types...> /*list*/) {
  // std::is_same_v would instantiate a template for each pair of types.
  constexpr bool matches[] = {__is_same(Wanted, Types)...};
  for (std::size_t i = 0; i < sizeof...(Types); ++i) {
    if (matches[i]) return i;
  }
  return not_listed;
}

}  // namespace tinytensor::detail::kernel
