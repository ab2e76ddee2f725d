// Cuts tensors into batches, in a new order each epoch. This header does not need zlib.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <optional>
#include <tuple>
#include <vector>

#include "tinytensor/core/random.hpp"

namespace tinytensor::detail {

/// The given rows of a row-major tensor on the CPU.
template <class T>
Tensor<T> take_rows(const Tensor<T>& source, const std::int64_t* rows, Index count) {
  Tensor<T> batch = empty<T>(replaced(source.shape(), 0, count));
  const Index width = source.numel() / source.size(0);
  T* out = batch.mutable_data();
  for (Index i = 0; i < count; ++i) {
    std::copy_n(source.data() + rows[i] * width, width, out + i * width);
  }
  return batch;
}

}  // namespace tinytensor::detail

namespace tinytensor::data {

/// One of several processes that share each batch, as `distributed::World::shard()` gives it.
struct Shard {
  /// This process's number, from 0 to `ranks - 1`.
  int rank = 0;
  /// The number of processes.
  int ranks = 1;
};

/// The settings of a DataLoader.
struct LoaderOptions {
  /// The rows in a batch; with `shard`, in this process's part of it.
  std::int64_t batch_size = 1;
  /// Gives the rows in a new random order each epoch.
  bool shuffle = false;
  /// Leaves out an epoch's last batch if it is short.
  bool drop_last = false;
  /// Decides the order of every epoch. By default it is drawn from the default generator.
  std::optional<std::uint64_t> seed{};
  /// Gives this process its part of each batch of `batch_size * ranks` rows. The parts of a short
  /// batch differ by at most a row, and may be empty. The default seed is then 0, as all must
  /// agree.
  std::optional<Shard> shard{};
};

/// Gives batches of the rows of tensors, which are copies, on the CPU. A range-for runs to the end
/// of the current epoch, and `next()` goes on for ever.
///
///     DataLoader loader({.batch_size = 128, .shuffle = true}, images, labels);
///     for (const auto& [x, y] : loader) { ... }
template <Element... Types>
requires(sizeof...(Types) > 0) class DataLoader {
 public:
  /// The same rows of each tensor, in the order in which the tensors were given.
  using Batch = std::tuple<Tensor<Types>...>;

  /// The tensors must agree in their first dimension, and give at least one batch.
  explicit DataLoader(const LoaderOptions& options, const Tensor<Types>&... tensors)
      : options_(options), rows_(common_rows({tensors.shape()...})) {
    detail::check(options.batch_size > 0, "DataLoader: batch_size ", options.batch_size,
                  " must be positive");
    const auto [rank, ranks] = options.shard.value_or(Shard{});
    detail::check(rank >= 0 && rank < ranks, "DataLoader: there is no rank ", rank, " of ", ranks);
    options_.batch_size = std::min(options.batch_size, rows_ + 1) * ranks;
    detail::check(size() > 0, "DataLoader: ", rows_, " rows give no batch of ", options.batch_size,
                  ranks > 1 ? " for each rank" : "");
    tensors_ = {tensors.to(Device::cpu()).contiguous()...};
    if (options.seed) {
      seed_ = *options.seed;
    } else if (options.shuffle && !options.shard) {
      seed_ = detail::draw(default_generator(), 1).bits(0);
    }
  }

  /// The number of batches in a whole epoch.
  [[nodiscard]] std::int64_t size() const {
    const bool short_batch = !options_.drop_last && rows_ % options_.batch_size != 0;
    return rows_ / options_.batch_size + (short_batch ? 1 : 0);
  }

  /// The number of epochs whose last batch has been given out.
  [[nodiscard]] std::int64_t epoch() const { return epoch_; }

  /// The next batch. After an epoch's last comes the first of the next.
  Batch next() {
    if (!order_.defined()) order_ = epoch_order();
    const std::int64_t count = std::min(options_.batch_size, rows_ - position_);
    const auto [rank, ranks] = options_.shard.value_or(Shard{});
    const std::int64_t first = detail::ceil_div(count * rank, ranks);
    const std::int64_t own = detail::ceil_div(count * (rank + 1), ranks) - first;
    Batch batch = std::apply(
        [&](const auto&... tensors) {
          return Batch(detail::take_rows(tensors, order_.data() + position_ + first, own)...);
        },
        tensors_);
    position_ += count;
    if (!has_batch_at(position_)) go_to(epoch_ + 1, 0);
    return batch;
  }

  /// What a checkpoint keeps: the number of rows, the seed, the epoch and the rows given out in it.
  [[nodiscard]] std::vector<std::int64_t> state() const {
    return {rows_, static_cast<std::int64_t>(seed_), epoch_, position_};
  }

  /// Goes on from a `state()`. The batch size may differ; the number of rows may not.
  void load_state(const std::vector<std::int64_t>& state) {
    detail::check(state.size() == 4, "DataLoader: a state has 4 numbers, not ", state.size());
    detail::check(state[0] == rows_, "DataLoader: the state is for ", state[0],
                  " rows, but the data has ", rows_);
    const std::int64_t epoch = state[2];
    const std::int64_t position = state[3];
    detail::check(epoch >= 0 && epoch < max_epoch && position >= 0 && position < rows_,
                  "DataLoader: the state's epoch ", epoch, " or row ", position,
                  " is out of range");
    seed_ = static_cast<std::uint64_t>(state[1]);
    go_to(epoch, position);
    if (!has_batch_at(position)) go_to(epoch + 1, 0);
  }

  /// Walks the rest of one epoch. A batch counts as given out once the loop's body has it.
  class Iterator {
   public:
    /// The current batch.
    const Batch& operator*() const { return batch_; }
    /// Takes the next batch from the loader, unless the epoch is over.
    Iterator& operator++() {
      done_ = loader_->epoch() != epoch_;
      if (!done_) batch_ = loader_->next();
      return *this;
    }
    /// Whether it has moved past the epoch's last batch.
    bool operator==(std::default_sentinel_t /*end*/) const { return done_; }

   private:
    friend DataLoader;
    explicit Iterator(DataLoader& loader)
        : loader_(&loader), epoch_(loader.epoch()), batch_(loader.next()) {}

    DataLoader* loader_;
    std::int64_t epoch_;
    Batch batch_;
    bool done_ = false;
  };

  /// Takes the next batch, so a loop after a `break` or a checkpoint goes on within the epoch.
  Iterator begin() { return Iterator(*this); }
  /// Stands for the end of the epoch in which `begin()` was called.
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  static constexpr std::int64_t max_epoch = std::numeric_limits<std::int64_t>::max() / 2;

  static std::int64_t common_rows(const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) {
      detail::check(!shape.empty(), "DataLoader: a tensor is undefined or has no dimensions");
      detail::check(shape[0] == shapes[0][0], "DataLoader: shapes ", shapes[0], " and ", shape,
                    " differ in their first dimension");
    }
    return shapes[0][0];
  }

  // The order depends on the seed and the epoch alone, so a resumed run or another process gets
  // the same one.
  [[nodiscard]] Tensor<std::int64_t> epoch_order() const {
    if (!options_.shuffle) return arange(rows_);
    Generator generator(seed_, static_cast<std::uint64_t>(epoch_) * rows_);
    return randperm(rows_, generator);
  }

  [[nodiscard]] bool has_batch_at(std::int64_t position) const {
    return rows_ - position >= (options_.drop_last ? options_.batch_size : 1);
  }

  void go_to(std::int64_t epoch, std::int64_t position) {
    epoch_ = epoch;
    position_ = position;
    order_ = {};
  }

  /// Its `batch_size` counts the rows of all ranks.
  LoaderOptions options_;
  std::int64_t rows_;
  Batch tensors_;
  std::uint64_t seed_ = 0;
  std::int64_t epoch_ = 0;
  std::int64_t position_ = 0;
  Tensor<std::int64_t> order_;
};

}  // namespace tinytensor::data
