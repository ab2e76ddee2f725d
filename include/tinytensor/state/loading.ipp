// Defines what loading.hpp declares.
#pragma once

#include <cstdint>
#include <cstring>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/state/loading.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void overwrite(const RawTensor& target, const RawTensor& source) {
  launch(target.device(), copy_between(target, source));
}

/// The same for two tensors exactly if they have the same storage.
inline std::string storage_key(const RawTensor& tensor) {
  return text(reinterpret_cast<std::uintptr_t>(tensor.storage.get()));
}

/// The same for two tensors exactly if they are the same view of the same storage.
inline std::string place_key(const RawTensor& tensor) {
  return text(storage_key(tensor), '+', tensor.offset, tensor.shape, tensor.strides);
}

inline bool have_same_bits(const RawTensor& a, const RawTensor& b) {
  return a.numel() == 0 || std::memcmp(on_host(a).data(), on_host(b).data(), a.byte_count()) == 0;
}

inline RawTensor ready_for(const RawTensor& target, const RawTensor& source) {
  return to_device(converted(source, target.dtype), target.device());
}

Loading::Loading(const StateDict& source) : source_(source) {}

TINYTENSOR_DEFINE_COLD bool Loading::has(const std::string& name) const {
  return source_.contains(prefix_ + name);
}

TINYTENSOR_DEFINE_COLD bool Loading::has_other_type(const std::string& name, DType dtype) const {
  return has(name) && StateDictAccess::find(source_, prefix_ + name).dtype != dtype;
}

TINYTENSOR_DEFINE_COLD RawTensor Loading::take(const std::string& name, DType dtype,
                                               const Shape& shape) {
  const RawTensor found = take_as_stored(name, dtype, shape);
  return found.defined() ? converted(found, dtype) : found;
}

TINYTENSOR_DEFINE_COLD RawTensor Loading::take_as_stored(const std::string& name, DType dtype,
                                                         const Shape& shape) {
  if (!has(name)) {
    missing_.push_back(prefix_ + name);
    return {};
  }
  ++taken_[prefix_ + name];
  const RawTensor& found = StateDictAccess::find(source_, prefix_ + name);
  if (found.shape != shape || !readable_as(found.dtype, dtype)) {
    reject(name,
           text("is ", found.dtype, ' ', found.shape, ", but ", dtype, ' ', shape, " is needed"));
    return {};
  }
  return found;
}

TINYTENSOR_DEFINE_COLD Index Loading::take_count(const std::string& name) {
  const auto count = take_number<Index>(name, 0);
  if (count >= 0 && count < Index{1} << 62U) return count;
  reject(name, text("is ", count, ", which is not a count"));
  return 0;
}

TINYTENSOR_DEFINE_COLD std::string_view Loading::note(const std::string& name) const {
  const auto found = source_.metadata.find(prefix_ + name);
  return found == source_.metadata.end() ? std::string_view() : found->second;
}

TINYTENSOR_DEFINE_COLD void Loading::expect_note(const std::string& name,
                                                 std::string_view expected) {
  if (note(name).empty() || note(name) == expected) return;
  reject(name, text("is ", note(name), ", but ", expected, " is needed"));
}

TINYTENSOR_DEFINE_COLD void Loading::copy_into(const RawTensor& target, const std::string& name) {
  const std::string place = place_key(target);
  if (!has(name)) missing_places_[prefix_ + name] = place;
  const RawTensor found = take_as_stored(name, target.dtype, target.shape);
  if (!found.defined()) return;
  if (!copies_by_place_.contains(place)) {
    // Widening waits for the copy, so that a narrow file is never in memory twice as a whole.
    const bool waits = on_demand_ != nullptr ||
                       (widened(found.dtype) == target.dtype && found.dtype != target.dtype);
    copies_.push_back({prefix_ + name, target, waits ? found : ready_for(target, found)});
    copies_by_place_[place] = copies_.size() - 1;
    return;
  }
  const PlannedCopy& first = copies_[copies_by_place_[place]];
  if (have_same_bits(converted(fetched(first.name, first.source), target.dtype),
                     converted(fetched(prefix_ + name, found), target.dtype))) {
    return;
  }
  reject(name, text("is tied to \"", first.name, "\", but has other values; untie them, or ",
                    "give both the same"));
}

TINYTENSOR_DEFINE_COLD const RawTensor& Loading::value_after(const RawTensor& target) const {
  const auto place = copies_by_place_.find(place_key(target));
  return place == copies_by_place_.end() ? target : copies_[place->second].source;
}

TINYTENSOR_DEFINE_COLD void Loading::reject(const std::string& name, std::string_view reason) {
  problems_ += text("\n  \"", prefix_, name, "\" ", reason);
}

TINYTENSOR_DEFINE_COLD LoadResult Loading::finish(std::string_view action, LoadOptions options) {
  for (const Shared<Deferred>& inspection : inspections_) {
    enter(inspection->prefix);
    inspection->run();
  }
  LoadResult result = passed_over();
  if (options.strict) {
    enter("");
    for (const std::string& name : result.missing_keys) reject(name, "is missing");
    for (const std::string& name : result.unexpected_keys) reject(name, "is unexpected");
  }
  check(problems_.empty(), action, ": nothing was loaded, because", problems_);
  make_copies();
  for (const Shared<Deferred>& change : changes_) change->run();
  return result;
}

TINYTENSOR_DEFINE_COLD LoadResult Loading::passed_over() const {
  LoadResult result;
  for (const std::string& name : missing_) {
    const auto place = missing_places_.find(name);
    const bool filled_by_tied_name =
        place != missing_places_.end() && copies_by_place_.contains(place->second);
    if (!filled_by_tied_name) result.missing_keys.push_back(name);
  }
  for (const NamedTensor& entry : StateDictAccess::entries(source_)) {
    if (!taken_.contains(entry.name)) result.unexpected_keys.push_back(entry.name);
  }
  return result;
}

TINYTENSOR_DEFINE_COLD void Loading::make_copies() {
  // A source that is also a target, as when two layers swap weights, is read before any write.
  std::map<std::string, std::size_t> writes;
  for (const PlannedCopy& copy : copies_) ++writes[storage_key(copy.target)];
  for (PlannedCopy& copy : copies_) {
    if (writes.contains(storage_key(copy.source))) copy.source = clone(copy.source);
  }
  for (const PlannedCopy& copy : copies_)
    overwrite(copy.target, ready_for(copy.target, fetched(copy.name, copy.source)));
}

TINYTENSOR_DEFINE_COLD RawTensor Loading::fetched(const std::string& name,
                                                  const RawTensor& found) const {
  return on_demand_ != nullptr ? on_demand_->fetch(name) : found;
}

}  // namespace tinytensor::detail
