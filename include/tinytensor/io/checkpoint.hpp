// Checkpoints: everything that a training run needs to go on, in one safetensors file.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/operand.hpp"
#include "tinytensor/io/safetensors.hpp"
#include "tinytensor/state/loading.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {
namespace detail {

/// Such as `data::DataLoader`. `load_state` must throw if it refuses the numbers.
template <class Part>
concept AnyLoader = std::copyable<Part> && requires(Part part, std::vector<Index> numbers) {
  { part.state() } -> std::convertible_to<std::vector<Index>>;
  part.load_state(numbers);
};

/// What a part's tensors are named after in the file.
template <class Part>
constexpr std::string_view checkpoint_kind() {
  constexpr std::string_view own = LoadAccess::kind<Part>();
  static_assert(!own.empty() || AnyLoader<Part> || Operand<Part> || std::same_as<Part, Generator> ||
                    Scalar<Part>,
                "a checkpoint holds modules, optimizers, schedules, loaders, generators, "
                "tensors, variables and numbers");
  if (!own.empty()) return own;
  if (AnyLoader<Part>) return "loader";
  if (Operand<Part>) return "tensor";
  return Scalar<Part> ? "number" : "generator";
}

/// Names the parts "model.", "model2." and so on, so that only the order within a kind matters.
class PartNames {
 public:
  std::string next(std::string_view kind);

 private:
  List<std::string> kinds_so_far_;
};

template <class Number>
using StoredNumber = std::conditional_t<std::floating_point<Number>, double, Index>;

/// An unsigned number above 2^63 is stored as the negative one with the same bits.
template <class Number>
Tensor<StoredNumber<Number>> stored_number(Number number) {
  return full<StoredNumber<Number>>({}, static_cast<StoredNumber<Number>>(number));
}

template <Operand Part>
auto elements_of(const Part& part) {
  if constexpr (IsTensor<Part>) {
    return part;
  } else {
    return part.value();
  }
}

template <class Part>
StateDict saved_part(const Part& part) {
  if constexpr (AnyLoader<Part>) {
    const std::vector<Index> numbers = part.state();
    return {{"state", Tensor<Index>({static_cast<Index>(numbers.size())}, numbers)}};
  } else if constexpr (Operand<Part>) {
    return {{"value", elements_of(part)}};
  } else if constexpr (std::same_as<Part, Generator>) {
    return {{"seed", stored_number(part.seed())}, {"offset", stored_number(part.offset())}};
  } else if constexpr (Scalar<Part>) {
    return {{"value", stored_number(part)}};
  } else {
    return part.state_dict();
  }
}

template <class Loader>
void plan_loader(Loader& loader, Loading& loading) {
  const auto length = static_cast<Index>(loader.state().size());
  const RawTensor stored = loading.take("state", DType::int64, {length});
  if (!stored.defined()) return;
  const std::vector<Index> numbers = typed<Index>(stored).to_vector();
  try {
    Loader(loader).load_state(numbers);
    loading.on_success([&loader, numbers] { loader.load_state(numbers); });
  } catch (const Error& error) {
    loading.reject("state", text("is refused: ", error.what()));
  }
}

template <class Part>
void plan_part(Part& part, Loading& loading) {
  if constexpr (AnyLoader<Part>) {
    plan_loader(part, loading);
  } else if constexpr (Operand<std::remove_const_t<Part>>) {
    loading.copy_into(raw(elements_of(part)), "value");
  } else if constexpr (std::same_as<Part, Generator>) {
    const auto seed = static_cast<std::uint64_t>(loading.take_number<Index>("seed", 0));
    const auto offset = static_cast<std::uint64_t>(loading.take_number<Index>("offset", 0));
    loading.on_success([&part, seed, offset] { part = Generator(seed, offset); });
  } else if constexpr (Scalar<Part>) {
    const auto stored = loading.take_number<StoredNumber<Part>>("value", 0);
    const auto number = static_cast<Part>(stored);
    if (std::integral<Part> && static_cast<StoredNumber<Part>>(number) != stored) {
      loading.reject("value", text("is ", stored, ", which the variable cannot hold"));
    }
    loading.on_success([&part, number] { part = number; });
  } else {
    LoadAccess::plan(part, loading);
  }
}

/// A checkpoint that has no parts yet.
StateDict new_checkpoint();
/// Throws unless `state` is a checkpoint in a format that this version reads.
void check_checkpoint_version(const StateDict& state, std::string_view action);

}  // namespace detail

/// Saves the default generator and each part: modules, optimizers, schedules, loaders, generators,
/// tensors, variables and plain numbers. An earlier file stays whole unless all is written.
template <class... Parts>
void save_checkpoint(const std::filesystem::path& path, const Parts&... parts) {
  StateDict all = detail::new_checkpoint();
  all.update(detail::saved_part(default_generator()), "random.");
  [[maybe_unused]] detail::PartNames names;
  (all.update(detail::saved_part(parts), names.next(detail::checkpoint_kind<Parts>())), ...);
  save_safetensors(path, all);
}

/// Restores what `save_checkpoint` was given. If anything is missing, extra or does not fit, the
/// error lists it all and nothing changes.
template <class... Parts>
void load_checkpoint(const std::filesystem::path& path, Parts&... parts) {
  const StateDict all = load_safetensors(path);
  const std::string action = detail::text("load_checkpoint \"", path.native(), '"');
  detail::check_checkpoint_version(all, action);
  detail::Loading loading(all);
  loading.enter("random.");
  detail::plan_part(default_generator(), loading);
  [[maybe_unused]] detail::PartNames names;
  ((loading.enter(names.next(detail::checkpoint_kind<std::remove_const_t<Parts>>())),
    detail::plan_part(parts, loading)),
   ...);
  loading.finish(action);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/checkpoint.ipp"
#endif
