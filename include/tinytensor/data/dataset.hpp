// Dataset: samples that are read one at a time, and how they are stacked into a batch.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tinytensor/backend/serial.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor::data {

/// The base of a data set that is read lazily. A sample is one tensor for each of `Types`.
///
///     struct Clips : Dataset<float, std::int64_t> {
///       std::int64_t size() const override;
///       Sample get(std::int64_t index) const override;
///     };
template <Element... Types>
class Dataset {
 public:
  /// A label is a tensor of rank 0, such as `full<std::int64_t>({}, 3)`.
  using Sample = std::tuple<Tensor<Types>...>;

  virtual ~Dataset() = default;

  /// The number of samples.
  [[nodiscard]] virtual std::int64_t size() const = 0;

  /// Reads one sample. A loader's workers call it from several threads at once. Meanwhile the
  /// default generator is one that depends only on the loader's seed, the epoch and `index`.
  [[nodiscard]] virtual Sample get(std::int64_t index) const = 0;

  /// What errors call a sample, such as its file's name.
  [[nodiscard]] virtual std::string name(std::int64_t index) const {
    return detail::text("sample ", index);
  }

 protected:
  Dataset() = default;
  Dataset(const Dataset&) = default;
  Dataset(Dataset&&) noexcept = default;
  Dataset& operator=(const Dataset&) = default;
  Dataset& operator=(Dataset&&) noexcept = default;
};

/// Some of a data set's samples, such as those kept for validation.
template <Element... Types>
class Subset : public Dataset<Types...> {
 public:
  /// Keeps a copy of the data set. `indices` may be a slice of a `randperm`.
  template <std::derived_from<Dataset<Types...>> Whole>
  Subset(Whole dataset, const Tensor<std::int64_t>& indices)
      : whole_(std::make_shared<Whole>(std::move(dataset))), indices_(indices.to_vector()) {
    for (const std::int64_t index : indices_) {
      detail::check(index >= 0 && index < whole_->size(), "Subset: there is no sample ", index,
                    " among ", whole_->size());
    }
  }

  [[nodiscard]] std::int64_t size() const override { return std::ssize(indices_); }
  [[nodiscard]] std::tuple<Tensor<Types>...> get(std::int64_t index) const override {
    return whole_->get(in_whole(index));
  }
  [[nodiscard]] std::string name(std::int64_t index) const override {
    return whole_->name(in_whole(index));
  }

 private:
  [[nodiscard]] std::int64_t in_whole(std::int64_t index) const {
    detail::check(index >= 0 && index < size(), "Subset: there is no sample ", index, " among ",
                  size());
    return indices_[static_cast<std::size_t>(index)];
  }

  std::shared_ptr<const Dataset<Types...>> whole_;
  std::vector<std::int64_t> indices_;
};

template <Element... Types>
Subset(const Dataset<Types...>&, const Tensor<std::int64_t>&) -> Subset<Types...>;

}  // namespace tinytensor::data

namespace tinytensor::detail {

/// The rows of one batch: a stretch of an epoch's order.
struct BatchPlan {
  Tensor<std::int64_t> order;
  Index first = 0;
  Index count = 0;
  /// Draw `i` seeds what sample `i` draws in this epoch.
  RandomStream sample_seeds{};

  [[nodiscard]] const std::int64_t* rows() const { return order.data() + first; }
};

/// Gives the same result on any thread. It also leaves the thread pool to the training step.
template <class... Types>
std::tuple<Tensor<Types>...> read_sample(const data::Dataset<Types...>& dataset, Index index,
                                         std::uint64_t seed) {
  struct Seeded {
    Generator generator;
    Generator* before = std::exchange(thread_generator(), &generator);
    ~Seeded() { thread_generator() = before; }
  };
  const Seeded seeded{Generator(seed)};
  const ParallelLoopMark serial;
  return dataset.get(index);
}

/// Reads the plan's samples, and stacks each of their parts along a new first dimension.
template <class... Types>
std::tuple<Tensor<Types>...> read_batch(const data::Dataset<Types...>& dataset,
                                        const BatchPlan& plan) {
  std::tuple<Tensor<Types>...> batch;
  // An empty part of a shared batch still needs a sample's shape.
  const std::int64_t* const rows = plan.count > 0 ? plan.rows() : plan.order.data();
  for (Index i = 0; i < std::max<Index>(plan.count, 1); ++i) {
    const auto store = [&]<class T>(Tensor<T>& stacked, const Tensor<T>& part) {
      if (!part.defined()) fail("DataLoader: ", dataset.name(rows[i]), " has an undefined tensor");
      if (i == 0) stacked = empty<T>(inserted(part.shape(), 0, plan.count));
      if (const Shape first = erased(stacked.shape(), 0); part.shape() != first) {
        fail("DataLoader: ", dataset.name(rows[i]), " has shape ", part.shape(), ", but ",
             dataset.name(rows[0]), " in the same batch has ", first,
             "; resize, crop or pad them to one shape");
      }
      if (plan.count == 0) return;
      const Tensor<T> host = typed<T>(on_host(raw(part)));
      std::copy_n(host.data(), host.numel(), stacked.mutable_data() + i * host.numel());
    };
    const auto sample = read_sample(dataset, rows[i], plan.sample_seeds.bits(rows[i]));
    [&]<std::size_t... Part>(std::index_sequence<Part...>) {
      (store(std::get<Part>(batch), std::get<Part>(sample)), ...);
    }
    (std::index_sequence_for<Types...>{});
  }
  return batch;
}

}  // namespace tinytensor::detail
