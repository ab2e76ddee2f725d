// What a sweep knows of one case: its numbers, its inputs, and what each run made of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "tinytensor/custom/kernels.hpp"
#include "tinytensor/custom/sweep.hpp"

namespace tinytensor::detail::sweeping {

struct Subject {
  Shared<Definition> op;
  bool has_backward;
  const KernelTestOptions& options;
};

/// Thrown through the user's code, which must not take them for its own errors.
struct LeftOut {};
struct TooLarge {};

/// A size, a position or a choice, as the input maker drew it.
struct Number {
  std::string name;
  bool is_size;
  bool is_choice;
  Index low, high, step;
  Index value;
  /// What the maker got. For a choice, `value` is the place of that in its list.
  Index given;
};

/// Numbers the tensors that a run gives. Shares go by result, and then by input.
struct Slots {
  std::size_t inputs, results;

  [[nodiscard]] std::size_t after(std::size_t input) const { return results + input; }
  [[nodiscard]] std::size_t grad(std::size_t result) const { return after(inputs) + result; }
  [[nodiscard]] std::size_t share(std::size_t result, std::size_t input) const {
    return grad(results) + result * inputs + input;
  }
  [[nodiscard]] std::size_t count() const { return share(results, 0); }
};

struct Run {
  /// As JSON, how its inputs lay in memory, and what had run before.
  std::string setting;
  /// By slot, on the host. One that equals the first run's is that very tensor.
  List<RawTensor> tensors;
};

enum class Ending : std::uint8_t { returned, too_large, threw, outside, crashed, hung };

/// All its tensors are on the host.
struct Case {
  List<Number> numbers{};
  List<RawTensor> inputs{};
  Device device{};
  std::uint64_t seed = 0;
  /// The kind of special values, if it has those, and then by result the gradients to use.
  std::string probe{};
  List<RawTensor> grads{};

  List<Run> runs{};
  /// Of the last run.
  Ending ending = Ending::returned;
  bool in_backward = false;
  std::string fault{};
  /// What it adds to the record.
  std::size_t bytes = 0;
};

template <class = void>
Slots slots_of(const Subject& subject, const Case& each) {
  const std::size_t results = subject.op->declared.adders.size();
  return {each.inputs.size(), results == 0 ? 1 : results};
}

/// Such as "m=1, n=3".
template <class = void>
std::string label_of(const List<Number>& numbers) {
  std::string out;
  for (const Number& each : numbers) {
    out += text(out.empty() ? "" : ", ", each.name, '=', each.given);
  }
  return out.empty() ? "its only sizes" : out;
}

/// The product of the sizes, which stands for the work of a case.
template <class = void>
double work_of(const List<Number>& numbers) {
  double work = 1;
  for (const Number& each : numbers) {
    if (each.is_size && each.value > 1) work *= static_cast<double>(each.value);
  }
  return work;
}

}  // namespace tinytensor::detail::sweeping
