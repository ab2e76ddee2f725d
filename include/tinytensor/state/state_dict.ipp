// Defines what state_dict.hpp declares.
#pragma once

#include "tinytensor/state/state_dict.hpp"

namespace tinytensor {

StateDict::StateDict(std::initializer_list<Entry> tensors) {
  for (const Entry& entry : tensors) {
    const auto& [name, tensor] = entry.named_;
    detail::check(!contains(name), "StateDict: \"", name, "\" is given twice");
    put(name, tensor);
  }
}

TINYTENSOR_DEFINE_COLD bool StateDict::contains(const std::string& name) const {
  return places_.contains(name);
}

TINYTENSOR_DEFINE_COLD std::vector<std::string> StateDict::names() const {
  std::vector<std::string> all(size());
  for (std::size_t i = 0; i < size(); ++i) all[i] = entries_[i].name;
  return all;
}

TINYTENSOR_DEFINE_COLD std::string StateDict::dtype(const std::string& name) const {
  return to_string(find(name).dtype);
}

TINYTENSOR_DEFINE_COLD void StateDict::update(const StateDict& other, const std::string& prefix) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): `other` may be this one
  const StateDict added = other;
  for (const auto& [name, tensor] : added.entries_) put(prefix + name, tensor);
  for (const auto& [key, value] : added.metadata) metadata[prefix + key] = value;
}

TINYTENSOR_DEFINE_COLD StateDict StateDict::under(const std::string& prefix) const {
  StateDict part;
  for (const auto& [name, tensor] : entries_) {
    if (name.starts_with(prefix)) part.put(name.substr(prefix.size()), tensor);
  }
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(prefix)) part.metadata[key.substr(prefix.size())] = value;
  }
  return part;
}

TINYTENSOR_DEFINE_COLD StateDict StateDict::clone() const {
  StateDict copy = *this;
  for (detail::NamedTensor& entry : copy.entries_) entry.tensor = detail::clone(entry.tensor);
  return copy;
}

TINYTENSOR_DEFINE_COLD const detail::RawTensor& StateDict::find(const std::string& name) const {
  const auto place = places_.find(name);
  detail::check(place != places_.end(), "StateDict: none of the ", size(), " tensors is named \"",
                name, "\"; names() lists them");
  return entries_[place->second].tensor;
}

TINYTENSOR_DEFINE_COLD detail::RawTensor StateDict::find_as(const std::string& name,
                                                            detail::DType wanted) const {
  const detail::RawTensor& tensor = find(name);
  detail::check(detail::readable_as(tensor.dtype, wanted), "StateDict: \"", name, "\" holds ",
                tensor.dtype, ", which cannot be read as ", wanted);
  return detail::converted(tensor, wanted);
}

TINYTENSOR_DEFINE_COLD void StateDict::put(const std::string& name, detail::RawTensor tensor) {
  detail::check(tensor.defined(), "StateDict: the tensor \"", name, "\" is undefined");
  if (!contains(name)) {
    entries_.push_back({name, {}});
    places_[name] = size() - 1;
  }
  entries_[places_[name]].tensor = std::move(tensor);
}

}  // namespace tinytensor
