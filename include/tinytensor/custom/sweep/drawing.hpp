// Calls the input maker, and steers the numbers that it draws.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/custom/run_kernels.hpp"
#include "tinytensor/custom/sweep/case.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor::detail::sweeping {

constexpr Index lowest = std::numeric_limits<Index>::min();
constexpr Index highest = std::numeric_limits<Index>::max();

/// A number that the maker draws, with the widest range that it has had.
struct Axis {
  Number number;
  /// Whether its range changes with the other numbers.
  bool depends = false;
  /// The largest value that has run.
  Index reached = lowest;
};

/// By axis, the value that is wanted. The maker gets the next valid one, or else the last.
using Wishes = List<Index>;

/// Why the maker made no case.
enum class Refusal : std::uint8_t { none, left_out, too_large };

template <class = void>
class Drawing final : public Sweep {
 public:
  Drawing(const Subject& subject, Maker maker) : subject_(subject), maker_(maker) {}

  /// Fills in the numbers of `made` as far as they are drawn, and its inputs unless it refuses.
  Refusal make(const Wishes& wishes, std::size_t most_bytes, Case& made) {
    wishes_ = &wishes;
    numbers_ = &made.numbers;
    most_bytes_ = most_bytes;
    made.numbers.clear();
    List<NodePtr> nodes;
    try {
      const Scope scope(*this, made.seed);
      nodes = maker_.call(maker_.object, *this);
    } catch (const LeftOut&) {
      return Refusal::left_out;
    } catch (const TooLarge&) {
      return Refusal::too_large;
    } catch (const std::exception& error) {
      refuse(error.what());
    } catch (...) {
      refuse("it threw something that is no std::exception");
    }
    take(nodes, made);
    return made.bytes > most_bytes ? Refusal::too_large : Refusal::none;
  }

  void require(bool condition) override {
    if (!condition) throw LeftOut{};
  }

  /// The place of the axis of that name, or the number of axes.
  [[nodiscard]] std::size_t place_of(std::string_view name) const {
    std::size_t place = 0;
    while (place < axes.size() && axes[place].number.name != name) ++place;
    return place;
  }

  List<Axis> axes;
  /// By input, whether the maker gave a Variable that needs a gradient.
  List<bool> needs_gradient;

 private:
  /// Gives the maker random numbers of its own, and stops it before it allocates far too much.
  struct Scope {
    Scope(Drawing& drawing, std::uint64_t seed) : generator(seed), hook{&drawing, &limit} {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      thread_generator() = old_generator;
      allocation_hook() = old_hook;
    }

    Generator generator;
    AllocationHook hook;
    Generator* old_generator = std::exchange(thread_generator(), &generator);
    const AllocationHook* old_hook = std::exchange(allocation_hook(), &hook);
  };

  /// A maker may draw int64 numbers for an input of bytes.
  static AllocationHook::Memory limit(void* self, std::size_t bytes, Device /*device*/) {
    if (bytes / 8 > static_cast<Drawing*>(self)->most_bytes_) throw TooLarge{};
    return {};
  }

  [[noreturn]] void refuse(std::string_view why) const {
    fail("generate_kernel_test: cannot make the inputs of ", subject_.op->declared.name,
         numbers_->empty() ? std::string() : text(" at ", label_of(*numbers_)), ": ", why);
  }

  Index draw(std::string_view name, bool is_size, Index low, Index high, Index step,
             const Index* table) override {
    for (const Number& other : *numbers_) check(other.name != name, '"', name, "\" is drawn twice");
    check(!name.empty(), "a size needs a name");
    check(low <= high, '"', name, "\" has no value, as it goes from ", low, " to ", high);
    check(low >= 0, "the size \"", name, "\" starts at ", low, ", which is negative");
    check(step >= 1, "the size \"", name, "\" has a step of ", step, ", which is below 1");
    check(low % step == 0 || (high - low) % step == 0, "the size \"", name, "\" cannot go from ",
          low, " to ", high, " in steps of ", step, "; start at a multiple of the step");
    high -= (high - low) % step;
    const std::size_t place = place_of(name);
    const Index wish = std::clamp(place < wishes_->size() ? (*wishes_)[place] : low, low, high);
    const Index value = high - (high - wish) / step * step;
    const Index given = table != nullptr ? table[value] : value;
    const Number number{
        std::string(name), is_size, table != nullptr, low, high, step, value, given};
    numbers_->push_back(number);
    if (place == axes.size()) axes.push_back({number});
    Number& widest = axes[place].number;
    axes[place].depends = axes[place].depends || widest.low != low || widest.high != high;
    widest.low = std::min(widest.low, low);
    widest.high = std::max(widest.high, high);

    // One size alone may always reach its largest value.
    int raised = 0;
    for (const Number& each : *numbers_) raised += each.is_size && each.value > each.low ? 1 : 0;
    if (raised > 1 && work_of(*numbers_) > 4 * static_cast<double>(most_bytes_)) throw TooLarge{};
    return given;
  }

  void take(const List<NodePtr>& nodes, Case& made) {
    const Declaration& declared = subject_.op->declared;
    if (nodes.empty()) refuse("there are none");
    List<RawTensor> given;
    needs_gradient.resize(nodes.size());
    for (const NodePtr& node : nodes) {
      if (!node) refuse(text("input ", given.size(), " is undefined"));
      needs_gradient[given.size()] = node->requires_grad();
      given.push_back(node->value);
    }
    validate(declared, given);
    made.device = given[0].device();
    made.inputs.clear();
    made.bytes = 0;
    for (std::size_t i = 0; i < given.size(); ++i) {
      const RawTensor copy = clone_with_gaps(as_taken(declared, i, given[i]));
      const RawTensor span = to_device(span_of(copy), Device::cpu());
      made.inputs.push_back(span.view(copy.shape, copy.strides, copy.offset));
      made.bytes += copy.byte_count();
    }
  }

  const Subject& subject_;
  Maker maker_;
  const Wishes* wishes_ = nullptr;
  List<Number>* numbers_ = nullptr;
  std::size_t most_bytes_ = 0;
};

}  // namespace tinytensor::detail::sweeping
