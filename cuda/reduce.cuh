// Reduces the middle dimension of a dense [outer, count, inner] array, by any rule.
//
// A team takes one line of `count` elements. A long line is cut into pieces with a team each, and
// their results are reduced in turn. That fills the GPU when lines are few, and keeps sums
// accurate: no thread adds more than 16 groups of 4 in a row. The cuts depend on the shape alone,
// not on the GPU.
//
// A rule has a plain `State`, and these device functions:
//   identity()               the state of no elements
//   term(offset, place)      the state of one element
//   operator()(a, b)         the state of both, in whichever order they come
//   finish(line, state)      stores the result
#pragma once

#include "team.cuh"

#include "tinytensor/backend/reduce.hpp"

namespace tinytensor::detail::gpu {

/// Where an element lies: `line` numbers the [outer, inner] results.
struct Place {
  Index line;
  Index position;
  Index column;
};

struct ReducePlan {
  static constexpr Index longest_share = 64;

  kernel::Extent extent;
  Index piece_length;
  Index pieces;
  /// One task for each element of [outer, pieces, inner].
  Teams teams;
  Divisor by_inner;
  Divisor by_pieces;

  explicit ReducePlan(const kernel::Extent& shape)
      : extent(shape),
        piece_length(longest_share * Teams(1, shape.count, shape.inner).size()),
        pieces(std::max<Index>(ceil_div(shape.count, piece_length), 1)),
        teams(shape.outer * pieces * shape.inner, shape.count, shape.inner),
        by_inner(shape.inner),
        by_pieces(pieces) {}

  /// Positions `first` to `last - 1` of one line.
  struct Piece {
    Index outer;
    Index column;
    Index first;
    Index last;
  };

  [[nodiscard]] TINYTENSOR_DEVICE Piece piece(Index task) const {
    const auto [rest, column] = by_inner.divide(task);
    const auto [outer, number] = by_pieces.divide(rest);
    const Index first = number * piece_length;
    return {outer, column, first, least(first + piece_length, extent.count)};
  }
  [[nodiscard]] TINYTENSOR_DEVICE Index offset(const Piece& piece, Index position) const {
    return (piece.outer * extent.count + position) * extent.inner + piece.column;
  }
  /// The shape of the pieces' results.
  [[nodiscard]] kernel::Extent results() const { return {extent.outer, pieces, extent.inner}; }
  /// How many results have to be stored for a further round.
  [[nodiscard]] Index results_to_store() const {
    return pieces > 1 ? extent.outer * pieces * extent.inner : 0;
  }
};

/// Reads the rule's terms in the first round, and after that the states in `earlier`. Writes to
/// `later`, or else finishes.
template <bool FirstRound, class Rule, class State>
TINYTENSOR_SIZED_KERNEL(sizeof(State) > 16)
reduce_kernel(const Rule rule, const ReducePlan plan, const State* earlier, State* later) {
  for (const Team team : plan.teams) {
    const ReducePlan::Piece piece = plan.piece(team.task);
    const Index line = piece.outer * plan.extent.inner + piece.column;
    const auto term = [&](Index position) -> State {
      const Index offset = plan.offset(piece, position);
      return FirstRound ? rule.term(offset, Place{line, position, piece.column}) : earlier[offset];
    };
    const State state = team.fold(piece.first, piece.last, rule.identity(), term, rule);
    if (!team.leads()) continue;
    if (later != nullptr) {
      later[team.task] = state;
    } else {
      rule.finish(line, state);
    }
  }
}

template <class Rule>
void reduce_by(Gpu& gpu, const kernel::Extent& extent, const Rule& rule,
               const typename Rule::State* earlier = nullptr) {
  using State = typename Rule::State;
  const ReducePlan plan(extent);
  const Workspace<State> later(gpu, plan.results_to_store());
  launch(gpu, plan.teams.threads(),
         earlier == nullptr ? reduce_kernel<true, Rule, State> : reduce_kernel<false, Rule, State>,
         rule, plan, earlier, later.data());
  if (later.data() != nullptr) reduce_by(gpu, plan.results(), rule, later.data());
}

/// The base of rules that add up two things at once.
template <class T>
struct TwoSums {
  struct State {
    T first;
    T second;
  };

  TINYTENSOR_DEVICE static State identity() { return {0, 0}; }
  TINYTENSOR_DEVICE State operator()(State a, State b) const {
    return {a.first + b.first, a.second + b.second};
  }
};

}  // namespace tinytensor::detail::gpu
