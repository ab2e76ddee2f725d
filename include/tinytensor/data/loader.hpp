// Cuts tensors or a Dataset into batches, in a new order each epoch. This header needs no zlib.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <iterator>
#include <limits>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "tinytensor/data/dataset.hpp"
#include "tinytensor/data/workers.hpp"
#include "tinytensor/tensor/random.hpp"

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
  /// The threads that read a Dataset ahead, two batches each. With 0, a batch is read when it is
  /// asked for. The batches are the same for any number.
  int num_workers = 0;
  /// Leaves out an epoch's last batch if it is short.
  bool drop_last = false;
  /// Decides the order of every epoch, and a Dataset's random numbers. By default it is drawn from
  /// the default generator.
  std::optional<std::uint64_t> seed{};
  /// Gives this process its part of each batch of `batch_size * ranks` rows. The parts of a short
  /// batch differ by at most a row, and may be empty. The default seed is then 0, as all must
  /// agree.
  std::optional<Shard> shard{};
};

}  // namespace tinytensor::data

namespace tinytensor::detail {

/// A place in a loader's endless run of epochs.
struct LoaderCursor {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  /// The rows given out in this epoch.
  std::int64_t position = 0;
  /// This epoch's rows in their order, or undefined until they are needed.
  Tensor<std::int64_t> order;

  void go_to(std::int64_t new_epoch, std::int64_t new_position) {
    *this = {seed, new_epoch, new_position, {}};
  }

  [[nodiscard]] bool is_at(const LoaderCursor& other) const {
    return seed == other.seed && epoch == other.epoch && position == other.position;
  }
};

/// The batches that workers are reading, in order. A copy starts with none, and with no threads.
template <class Batch>
struct ReadAhead {
  ReadAhead() = default;
  ReadAhead(const ReadAhead& /*other*/) {}
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead() = default;

  /// Each batch, with where it starts.
  std::deque<std::pair<LoaderCursor, std::future<Batch>>> batches;
  /// Where the last of them ends.
  LoaderCursor end;
  typename Workers<Batch>::Owner workers;
};

/// The whole state of a loader. Its iterators share it, so they stay valid when the loader is moved
/// or ends.
template <class... Types>
struct LoaderState {
  using Batch = std::tuple<Tensor<Types>...>;

  [[nodiscard]] bool has_batch_at(std::int64_t position) const {
    return rows - position >= (options.drop_last ? options.batch_size : 1);
  }

  // The order depends on the seed and the epoch alone, so a resumed run or another process gets
  // the same one.
  [[nodiscard]] Tensor<std::int64_t> epoch_order(const LoaderCursor& at) const {
    if (!options.shuffle) return arange(rows);
    Generator generator(at.seed, static_cast<std::uint64_t>(at.epoch) * rows);
    return randperm(rows, generator);
  }

  /// This process's rows of the batch at `at`, which moves on to the next batch.
  BatchPlan advance(LoaderCursor& at) const {
    if (!at.order.defined()) at.order = epoch_order(at);
    const std::int64_t count = std::min(options.batch_size, rows - at.position);
    const auto [rank, ranks] = options.shard.value_or(data::Shard{});
    const std::int64_t first = ceil_div(count * rank, ranks);
    const std::int64_t own = ceil_div(count * (rank + 1), ranks) - first;
    // The seed is inverted so that the samples do not repeat the draws that made the order.
    const RandomStream seeds{RandomStream::mix(~at.seed),
                             static_cast<std::uint64_t>(at.epoch) * rows};
    BatchPlan plan{at.order, at.position + first, own, seeds};
    at.position += count;
    if (!has_batch_at(at.position)) at.go_to(at.epoch + 1, 0);
    return plan;
  }

  /// It moves on before it reads, so a program that catches a batch's error gets the next batch.
  Batch next() {
    const LoaderCursor start = cursor;
    const BatchPlan plan = advance(cursor);
    if (cursor.epoch != start.epoch) loop_unfinished = false;
    return options.num_workers == 0 ? read(plan) : from_workers(start);
  }

  Batch from_workers(const LoaderCursor& start) {
    if (!ahead.workers || !ahead.workers->in_this_process()) {
      ahead.batches.clear();
      ahead.workers = Workers<Batch>::start(options.num_workers);
    }
    // After a `break` or `load_state`, the loader is no longer where the workers expected.
    if (ahead.batches.empty() || !ahead.batches.front().first.is_at(start)) {
      ahead.workers->drop_waiting();
      ahead.batches.clear();
      ahead.end = start;
    }
    while (std::ssize(ahead.batches) <= Index{2} * options.num_workers) {
      const LoaderCursor at = ahead.end;
      const auto job = [reader = read, plan = advance(ahead.end)] { return reader(plan); };
      ahead.batches.emplace_back(at, ahead.workers->submit(job));
    }
    std::future<Batch> batch = std::move(ahead.batches.front().second);
    ahead.batches.pop_front();
    return batch.get();
  }

  /// Its `batch_size` counts the rows of all ranks.
  data::LoaderOptions options;
  std::int64_t rows = 0;
  /// Any thread may call it.
  std::function<Batch(const BatchPlan&)> read;
  LoaderCursor cursor;
  ReadAhead<Batch> ahead;
  /// Whether a range-for has taken batches of this epoch.
  bool loop_unfinished = false;
  /// How many range-fors have begun, and the number of the one that last moved the cursor.
  std::uint64_t loops = 0;
  std::uint64_t latest_loop = 0;
};

}  // namespace tinytensor::detail

namespace tinytensor::data {

/// Gives batches of the rows of tensors, or of a Dataset's samples, as copies on the CPU. A
/// range-for gives an epoch, and `next()` goes on for ever.
///
///     DataLoader loader({.batch_size = 128, .shuffle = true}, images, labels);
///     for (const auto& [x, y] : loader) { ... }
template <Element... Types>
requires(sizeof...(Types) > 0) class DataLoader {
  using State = detail::LoaderState<Types...>;

 public:
  /// The same rows of each tensor, in the order in which the tensors were given.
  using Batch = std::tuple<Tensor<Types>...>;

  /// The tensors must agree in their first dimension, and give at least one batch.
  explicit DataLoader(const LoaderOptions& options, const Tensor<Types>&... tensors)
      : state_(std::make_shared<State>()) {
    set_up(options, common_rows({tensors.shape()...}), /*draws=*/options.shuffle);
    state_->options.num_workers = 0;  // there is nothing to wait for
    state_->read = [all = Batch(tensors.to(Device::cpu()).contiguous()...)](const auto& plan) {
      const auto take = [&](const auto&... each) {
        return Batch(detail::take_rows(each, plan.rows(), plan.count)...);
      };
      return std::apply(take, all);
    };
  }

  /// Keeps a copy of the data set, which may be moved in. Its samples are read only as batches need
  /// them, and those of one batch must agree in shape.
  template <std::derived_from<Dataset<Types...>> Samples>
  explicit DataLoader(const LoaderOptions& options, Samples dataset)
      : state_(std::make_shared<State>()) {
    const std::shared_ptr<const Dataset<Types...>> samples =
        std::make_shared<Samples>(std::move(dataset));
    set_up(options, samples->size(), /*draws=*/true);
    state_->read = [samples](const auto& plan) { return detail::read_batch(*samples, plan); };
  }

  /// A copy goes on from the same place, on its own.
  DataLoader(const DataLoader& other) : state_(std::make_shared<State>(other.checked_state())) {}
  /// Iterators follow a loader that is moved. Any use of the old one throws.
  DataLoader(DataLoader&&) noexcept = default;
  /// Copies or moves, as the constructors do.
  DataLoader& operator=(DataLoader other) noexcept {
    state_ = std::move(other.state_);
    return *this;
  }
  ~DataLoader() = default;

  /// The number of batches in a whole epoch.
  [[nodiscard]] std::int64_t size() const {
    const State& shared = checked_state();
    const bool short_batch =
        !shared.options.drop_last && shared.rows % shared.options.batch_size != 0;
    return shared.rows / shared.options.batch_size + (short_batch ? 1 : 0);
  }

  /// The number of epochs whose last batch has been given out.
  [[nodiscard]] std::int64_t epoch() const { return checked_state().cursor.epoch; }

  /// The next batch. After an epoch's last comes the first of the next.
  Batch next() { return checked_state().next(); }

  /// What a checkpoint keeps: the number of rows, the seed, the epoch and the rows given out in it.
  [[nodiscard]] std::vector<std::int64_t> state() const {
    const detail::LoaderCursor& cursor = checked_state().cursor;
    return {state_->rows, static_cast<std::int64_t>(cursor.seed), cursor.epoch, cursor.position};
  }

  /// Goes on from a `state()`, so the next range-for gives the rest of that epoch. The batch size
  /// may differ; the number of rows may not.
  void load_state(const std::vector<std::int64_t>& state) {
    State& shared = checked_state();
    detail::check(state.size() == 4, "DataLoader: a state has 4 numbers, not ", state.size());
    detail::check(state[0] == shared.rows, "DataLoader: the state is for ", state[0],
                  " rows, but the data has ", shared.rows);
    const std::int64_t epoch = state[2];
    const std::int64_t position = state[3];
    detail::check(epoch >= 0 && epoch < max_epoch && position >= 0 && position < shared.rows,
                  "DataLoader: the state's epoch ", epoch, " or row ", position,
                  " is out of range");
    shared.cursor = {static_cast<std::uint64_t>(state[1]), epoch, position, {}};
    if (!shared.has_batch_at(position)) shared.cursor.go_to(epoch + 1, 0);
    shared.loop_unfinished = false;
  }

  /// Walks one epoch. A batch counts as given out once the loop's body has it.
  class Iterator {
   public:
    /// The current batch.
    const Batch& operator*() const { return batch_; }
    /// Takes the next batch from the loader, unless the epoch is over.
    Iterator& operator++() {
      State& shared = *loader_;
      // A loop inside this one, such as an evaluation, has had an epoch of its own.
      if (std::exchange(shared.latest_loop, loop_) != loop_) shared.cursor = cursor_;
      done_ = shared.cursor.epoch != epoch_;
      if (done_) return *this;
      shared.loop_unfinished = true;
      batch_ = shared.next();
      cursor_ = shared.cursor;
      return *this;
    }
    /// Whether it has moved past the epoch's last batch.
    bool operator==(std::default_sentinel_t /*end*/) const { return done_; }

   private:
    friend DataLoader;
    explicit Iterator(std::shared_ptr<State> loader)
        : loader_(std::move(loader)),
          loop_(++loader_->loops),
          epoch_(loader_->cursor.epoch),
          cursor_(loader_->cursor) {
      ++*this;
    }

    std::shared_ptr<State> loader_;
    std::uint64_t loop_;
    std::int64_t epoch_;
    /// Where this loop last left the loader.
    detail::LoaderCursor cursor_;
    Batch batch_;
    bool done_ = false;
  };

  /// Takes the next batch. An epoch that an earlier loop left unfinished, as by a `break`, starts
  /// again in a new order. One that `load_state` or `next()` has begun goes on.
  Iterator begin() {
    State& shared = checked_state();
    if (shared.loop_unfinished) {
      shared.cursor = {
          detail::RandomStream::mix(shared.cursor.seed + 1), shared.cursor.epoch, 0, {}};
    }
    return Iterator(state_);
  }
  /// Stands for the end of the epoch in which `begin()` was called.
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  static constexpr std::int64_t max_epoch = std::numeric_limits<std::int64_t>::max() / 2;

  /// `draws` says whether the loader needs a seed.
  void set_up(const LoaderOptions& options, std::int64_t rows, bool draws) {
    detail::check(options.batch_size > 0, "DataLoader: batch_size ", options.batch_size,
                  " must be positive");
    detail::check(options.num_workers >= 0, "DataLoader: num_workers ", options.num_workers,
                  " is negative");
    const auto [rank, ranks] = options.shard.value_or(Shard{});
    detail::check(rank >= 0 && rank < ranks, "DataLoader: there is no rank ", rank, " of ", ranks);
    state_->rows = rows;
    state_->options = options;
    state_->options.batch_size = std::min(options.batch_size, rows + 1) * ranks;
    detail::check(rows > 0 && size() > 0, "DataLoader: ", rows, " rows give no batch of ",
                  options.batch_size, ranks > 1 ? " for each rank" : "");
    if (options.seed) {
      state_->cursor.seed = *options.seed;
    } else if (draws && !options.shard) {
      state_->cursor.seed = detail::draw(default_generator(), 1).bits(0);
    }
  }

  static std::int64_t common_rows(const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) {
      detail::check(!shape.empty(), "DataLoader: a tensor is undefined or has no dimensions");
      detail::check(shape[0] == shapes[0][0], "DataLoader: shapes ", shapes[0], " and ", shape,
                    " differ in their first dimension");
    }
    return shapes[0][0];
  }

  [[nodiscard]] State& checked_state() const {
    detail::check(state_ != nullptr, "DataLoader: it was moved from; use the one it was moved to");
    return *state_;
  }

  std::shared_ptr<State> state_;
};

template <Element... Types>
DataLoader(const LoaderOptions&, const Dataset<Types...>&) -> DataLoader<Types...>;

}  // namespace tinytensor::data
