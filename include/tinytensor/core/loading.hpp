// Loads a StateDict all or nothing: finds every problem first, and only then writes.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/core/state_dict.hpp"

namespace tinytensor {

/// How a state is loaded.
struct LoadOptions {
  /// Whether a missing or unexpected tensor is an error. A wrong shape or type always is.
  bool strict = true;
};

/// What a load that is not strict passed over.
struct LoadResult {
  /// Names that the state lacked.
  std::vector<std::string> missing_keys;
  /// Names in the state that were not needed.
  std::vector<std::string> unexpected_keys;
};

namespace detail {

/// Copies between tensors of one shape, type and device that do not overlap.
inline void overwrite(const RawTensor& target, const RawTensor& source) {
  const Copy copy = Copy::between(target, source);
  if (target.device().is_cuda()) return launch_through_table(target.device(), copy);
  copy.copy_part();
}

/// Each part of a program asks for its tensors and leaves what it would do with them. This is a
/// template only so that programs which load nothing do not compile it.
template <class Source = StateDict>
class Loading {
 public:
  explicit Loading(const Source& source) : source_(source) {}

  /// The names that follow are read with `prefix` before them.
  void enter(std::string prefix) { prefix_ = std::move(prefix); }

  [[nodiscard]] bool has(const std::string& name) const { return source_.contains(prefix_ + name); }

  /// The tensor as `dtype`; undefined, and noted, if it is missing or does not fit.
  RawTensor take(const std::string& name, DType dtype, const Shape& shape) {
    if (!has(name)) {
      result_.missing_keys.push_back(prefix_ + name);
      return {};
    }
    taken_[prefix_ + name] = true;
    const RawTensor& found = StateDictAccess::find(source_, prefix_ + name);
    if (found.shape != shape || !readable_as(found.dtype, dtype)) {
      reject(name,
             text("is ", found.dtype, ' ', found.shape, ", but ", dtype, ' ', shape, " is needed"));
      return {};
    }
    if (found.dtype == dtype) return found;
    return dtype == DType::float32 ? raw(read_as<float>(found)) : raw(read_as<double>(found));
  }

  /// A rank-0 tensor's value, or `otherwise` if `take` gives none.
  template <class Number>
  Number take_number(const std::string& name, Number otherwise) {
    const RawTensor found = take(name, dtype_of<Number>, {});
    return found.defined() ? typed<Number>(found).item() : otherwise;
  }

  /// A number of steps; zero if it is missing or refused.
  Index take_count(const std::string& name) {
    const auto count = take_number<Index>(name, 0);
    if (count >= 0 && count < Index{1} << 62U) return count;
    reject(name, text("is ", count, ", which is not a count"));
    return 0;
  }

  /// Plans to copy the tensor of that name into `target`, which keeps its layout and device.
  void copy_into(const RawTensor& target, const std::string& name) {
    const RawTensor found = take(name, target.dtype, target.shape);
    if (found.defined()) copies_.emplace_back(target, to_device(found, target.device()));
  }

  void reject(const std::string& name, std::string_view reason) {
    problems_ += text("\n  \"", prefix_, name, "\" ", reason);
  }

  /// `change` must not throw.
  void on_success(std::function<void()> change) { changes_.push_back(std::move(change)); }

  /// Throws an error that lists every problem, or else makes every change.
  LoadResult finish(std::string_view action, LoadOptions options = {}) {
    for (const NamedTensor& entry : StateDictAccess::entries(source_)) {
      if (!taken_.contains(entry.name)) result_.unexpected_keys.push_back(entry.name);
    }
    if (options.strict) {
      list("missing", result_.missing_keys);
      list("unexpected", result_.unexpected_keys);
    }
    check(problems_.empty(), action, ": nothing was loaded, because", problems_);
    // A source that is also a target, as when two layers swap weights, is read before any write.
    for (auto& copy : copies_) {
      const auto writes_to_it = [&](const auto& other) {
        return other.first.storage == copy.second.storage;
      };
      if (std::any_of(copies_.begin(), copies_.end(), writes_to_it)) {
        copy.second = clone(copy.second);
      }
    }
    for (const auto& [target, source] : copies_) overwrite(target, source);
    for (const auto& change : changes_) change();
    return std::move(result_);
  }

 private:
  void list(std::string_view kind, const std::vector<std::string>& names) {
    for (const std::string& name : names) problems_ += text("\n  \"", name, "\" is ", kind);
  }

  const Source& source_;
  std::string prefix_;
  std::map<std::string, bool> taken_;
  std::vector<std::pair<RawTensor, RawTensor>> copies_;
  std::vector<std::function<void()>> changes_;
  std::string problems_;
  LoadResult result_;
};

/// The way to the private `plan_load(Loading&)` of modules, optimizers and schedules.
struct LoadAccess {
  template <class Part>
  static void plan(Part& part, Loading<>& loading) {
    part.plan_load(loading);
  }
};

template <class Part>
LoadResult load_state(Part& part, const StateDict& state, LoadOptions options = {}) {
  Loading<> loading(state);
  LoadAccess::plan(part, loading);
  return loading.finish("load_state_dict", options);
}

}  // namespace detail
}  // namespace tinytensor
