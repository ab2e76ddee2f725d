// Batches of sequences of different lengths, as in torch.nn.utils.rnn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/ops/ops.hpp"

namespace tinytensor {
namespace nn::utils::rnn {

/// Sequences without their padding. A recurrent layer that is given one stops at the end of each,
/// and its reverse direction starts there.
template <Element T = float>
struct PackedSequence {
  /// The first step of every sequence, longest first, then the second step of those that have one,
  /// and so on.
  Variable<T> data{};
  /// How many sequences have each step. It lies on the CPU.
  Tensor<std::int64_t> batch_sizes{};
  /// The place in the batch of the longest sequence, of the next, and so on. It is undefined if
  /// they were in that order already.
  Tensor<std::int64_t> sorted_indices{};
  /// The inverse of `sorted_indices`.
  Tensor<std::int64_t> unsorted_indices{};
};

}  // namespace nn::utils::rnn

namespace detail {

/// The `batch_sizes`, once they are known to describe the data.
template <class T>
std::vector<Index> batch_sizes_of(std::string_view op,
                                  const nn::utils::rnn::PackedSequence<T>& packed) {
  check(packed.data.defined() && packed.data.dim() > 0 && packed.batch_sizes.defined() &&
            packed.batch_sizes.numel() > 0,
        op, ": the PackedSequence is empty");
  std::vector<Index> sizes = packed.batch_sizes.to_vector();
  Index left = packed.data.size(0);
  Index most = left;
  for (const Index size : sizes) {
    check(size > 0 && size <= most, op, ": batch_sizes must be positive, and never rise");
    most = size;
    left -= size;
  }
  check(left == 0, op, ": batch_sizes do not add up to the ", packed.data.size(0), " rows of data");
  const auto lists_all = [&](const Tensor<Index>& order) {
    return order.defined() && order.shape() == Shape{sizes[0]};
  };
  const bool is_sorted = !packed.sorted_indices.defined() && !packed.unsorted_indices.defined();
  check(is_sorted || (lists_all(packed.sorted_indices) && lists_all(packed.unsorted_indices)), op,
        ": sorted_indices and unsorted_indices must both list the ", sizes[0], " sequences");
  return sizes;
}

}  // namespace detail

namespace nn::utils::rnn {

/// The options of `pack_padded_sequence`.
struct PackOptions {
  /// The input is [batch, length, ...], and not [length, batch, ...].
  bool batch_first = false;
  /// Refuses sequences that are not ordered from the longest to the shortest.
  bool enforce_sorted = true;
};

/// Packs the first `lengths` steps of each sequence of a padded batch.
template <Operand X>
PackedSequence<ElementOf<X>> pack_padded_sequence(const X& input, const Lengths& lengths,
                                                  const PackOptions& options = {}) {
  using detail::check;
  using Indices = detail::IndicesFor<X>;
  constexpr std::string_view op = "pack_padded_sequence";
  check(input.defined() && input.dim() >= 2, op, ": the input needs a length and a batch");
  const std::int64_t steps = input.size(options.batch_first ? 1 : 0);
  const std::int64_t batch = input.size(options.batch_first ? 0 : 1);
  check(batch > 0 && lengths.values.size() == static_cast<std::size_t>(batch), op, ": input ",
        input.shape(), " has ", batch, " sequences, and there are ", lengths.values.size(),
        " lengths");
  std::int64_t before = steps;
  for (const std::int64_t length : lengths.values) {
    check(length > 0 && length <= steps, op, ": the length ", length, " is not from 1 to ", steps);
    check(length <= before || !options.enforce_sorted, op,
          ": the lengths must not rise; sort them, or pass {.enforce_sorted = false}");
    before = length;
  }
  const auto [sorted, order] = sort(Indices({batch}, lengths.values), 0, true);
  const Indices step = unsqueeze(arange(sorted.at({0})), 1);
  const auto present = step < sorted;
  const Indices rows = options.batch_first ? order * steps + step : step * batch + order;
  const Device device = input.device();
  PackedSequence<ElementOf<X>> packed{
      index_select(flatten(input, 0, 1), 0, masked_select(rows, present).to(device)),
      sum(present, 1)};
  if (!options.enforce_sorted) {
    packed.sorted_indices = order.to(device);
    packed.unsorted_indices = argsort(order).to(device);
  }
  return packed;
}

/// The options of `pad_packed_sequence`.
struct PadPackedOptions {
  /// The result is [batch, length, ...], and not [length, batch, ...].
  bool batch_first = false;
  /// What follows the end of each sequence.
  double padding_value = 0;
  /// The result's length; by default that of the longest sequence.
  std::optional<std::int64_t> total_length{};
};

/// What `pad_packed_sequence` returns.
template <Element T = float>
struct PaddedSequence {
  /// The sequences, in the order that they had before they were packed.
  Variable<T> data;
  /// Their lengths, on the CPU.
  Tensor<std::int64_t> lengths;
};

/// Undoes `pack_padded_sequence`.
template <Element T>
PaddedSequence<T> pad_packed_sequence(const PackedSequence<T>& sequence,
                                      const PadPackedOptions& options = {}) {
  using Indices = detail::IndicesFor<T>;
  constexpr std::string_view op = "pad_packed_sequence";
  std::vector<std::int64_t> counts = detail::batch_sizes_of(op, sequence);
  const auto longest = static_cast<std::int64_t>(counts.size());
  const std::int64_t steps = options.total_length.value_or(longest);
  detail::check(steps >= longest, op, ": total_length is ", steps, ", but a sequence has ", longest,
                " steps");
  counts.resize(static_cast<std::size_t>(steps));
  const Indices sizes({steps, 1}, counts);
  const Indices places =
      sequence.unsorted_indices.defined() ? sequence.unsorted_indices.cpu() : arange(counts[0]);
  const auto present = places < sizes;

  // Every absent step reads one more row, which holds the padding.
  const Variable<T>& data = sequence.data;
  const Variable<T> padding =
      full<T>(detail::replaced(data.shape(), 0, 1), options.padding_value, data.device());
  Indices rows = where(present, cumsum(sizes, 0) - sizes + places, data.size(0));
  if (options.batch_first) rows = transpose(rows, 0, 1);
  const Variable<T> padded = index_select(cat({data, padding}), 0, flatten(rows).to(data.device()));
  return {unflatten(padded, 0, rows.shape()), sum(present, 0)};
}

/// The options of `pad_sequence`.
struct PadSequenceOptions {
  /// The result is [batch, length, ...], and not [length, batch, ...].
  bool batch_first = false;
  /// What fills up the shorter sequences.
  double padding_value = 0;
  /// "right" pads after each sequence, and "left" before it.
  std::string padding_side = "right";
};

/// Stacks sequences of [length, ...], each padded to the length of the longest.
template <Operand X>
X pad_sequence(std::vector<X> sequences, const PadSequenceOptions& options = {}) {
  const bool left = options.padding_side == "left";
  detail::check(left || options.padding_side == "right", "pad_sequence: padding_side is \"",
                options.padding_side, R"(", not "right" or "left")");
  detail::check(!sequences.empty(), "pad_sequence: there are no sequences");
  std::int64_t longest = 0;
  for (const X& x : sequences) {
    detail::check(x.defined() && x.dim() > 0, "pad_sequence: each sequence needs a length");
    if (x.size(0) > longest) longest = x.size(0);
  }
  for (X& x : sequences) {
    std::vector<std::int64_t> amounts(2 * x.shape().size());
    amounts[amounts.size() - (left ? 2 : 1)] = longest - x.size(0);
    x = pad(x, amounts, {.value = options.padding_value});
  }
  return stack(sequences, options.batch_first ? 0 : 1);
}

/// The same, for a list in braces.
template <Operand X>
X pad_sequence(std::initializer_list<X> sequences, const PadSequenceOptions& options = {}) {
  return pad_sequence(std::vector<X>(sequences), options);
}

}  // namespace nn::utils::rnn
}  // namespace tinytensor
