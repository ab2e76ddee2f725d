// Loads a StateDict all or nothing: finds every problem first, and only then writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/state/state_dict.hpp"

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

  /// The metadata of that name, or nothing.
  [[nodiscard]] std::string_view note(const std::string& name) const {
    const auto found = source_.metadata.find(prefix_ + name);
    return found == source_.metadata.end() ? std::string_view() : found->second;
  }

  /// Refuses metadata that differs. A state that has none, as if Python wrote it, passes.
  void expect_note(const std::string& name, std::string_view expected) {
    if (note(name).empty() || note(name) == expected) return;
    reject(name, text("is ", note(name), ", but ", expected, " is needed"));
  }

  /// Plans to copy the tensor of that name into `target`, which keeps its layout and device. A tied
  /// weight is the target of several names: any one of them will do, but they must not differ.
  void copy_into(const RawTensor& target, const std::string& name) {
    if (!has(name)) absent_targets_[prefix_ + name] = place_of(target);
    const RawTensor found = take(name, target.dtype, target.shape);
    if (!found.defined()) return;
    const auto [place, is_first] = copies_by_place_.emplace(place_of(target), copies_.size());
    if (is_first) {
      copies_.push_back({prefix_ + name, target, to_device(found, target.device())});
    } else if (const PlannedCopy& first = copies_[place->second]; !same_bits(first.source, found)) {
      reject(name, text("is tied to \"", first.name, "\", but has other values; untie them, or ",
                        "give both the same"));
    }
  }

  /// What `target` will hold if the load succeeds.
  [[nodiscard]] const RawTensor& value_after(const RawTensor& target) const {
    const auto place = copies_by_place_.find(place_of(target));
    return place == copies_by_place_.end() ? target : copies_[place->second].source;
  }

  /// Calls `visit(name, value)` for each copy that is planned.
  template <class Visit>
  void for_each_copy(const Visit& visit) const {
    for (const PlannedCopy& copy : copies_) visit(copy.name, copy.source);
  }

  void reject(const std::string& name, std::string_view reason) {
    problems_ += text("\n  \"", prefix_, name, "\" ", reason);
  }

  /// `inspect` runs once every part has made its plan, and may still reject.
  void on_planned(std::function<void()> inspect) {
    inspections_.emplace_back(prefix_, std::move(inspect));
  }

  /// `change` must not throw.
  void on_success(std::function<void()> change) { changes_.push_back(std::move(change)); }

  /// Throws an error that lists every problem, or else makes every change.
  LoadResult finish(std::string_view action, LoadOptions options = {}) {
    for (const auto& [prefix, inspect] : inspections_) {
      enter(prefix);
      inspect();
    }
    std::erase_if(result_.missing_keys, [&](const std::string& name) {
      const auto absent = absent_targets_.find(name);
      return absent != absent_targets_.end() && copies_by_place_.contains(absent->second);
    });
    for (const NamedTensor& entry : StateDictAccess::entries(source_)) {
      if (!taken_.contains(entry.name)) result_.unexpected_keys.push_back(entry.name);
    }
    if (options.strict) {
      list("missing", result_.missing_keys);
      list("unexpected", result_.unexpected_keys);
    }
    check(problems_.empty(), action, ": nothing was loaded, because", problems_);
    // A source that is also a target, as when two layers swap weights, is read before any write.
    std::map<const Storage*, bool> written;
    for (const PlannedCopy& copy : copies_) written[copy.target.storage.get()] = true;
    for (PlannedCopy& copy : copies_) {
      if (written.contains(copy.source.storage.get())) copy.source = clone(copy.source);
    }
    for (const PlannedCopy& copy : copies_) overwrite(copy.target, copy.source);
    for (const auto& change : changes_) change();
    return std::move(result_);
  }

 private:
  struct PlannedCopy {
    std::string name;
    RawTensor target;
    RawTensor source;
  };

  /// The same for two tensors exactly if they are the same view of the same memory.
  static std::string place_of(const RawTensor& tensor) {
    return text(reinterpret_cast<std::uintptr_t>(tensor.storage.get()), '+', tensor.offset,
                tensor.shape, tensor.strides);
  }

  static bool same_bits(const RawTensor& a, const RawTensor& b) {
    return a.numel() == 0 || std::memcmp(on_host(a).data(), on_host(b).data(), a.byte_count()) == 0;
  }

  void list(std::string_view kind, const std::vector<std::string>& names) {
    for (const std::string& name : names) problems_ += text("\n  \"", name, "\" is ", kind);
  }

  const Source& source_;
  std::string prefix_;
  std::map<std::string, bool> taken_;
  std::vector<PlannedCopy> copies_;
  std::map<std::string, std::size_t> copies_by_place_;
  /// For each name that the source lacks, the place that it would have filled.
  std::map<std::string, std::string> absent_targets_;
  std::vector<std::pair<std::string, std::function<void()>>> inspections_;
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
