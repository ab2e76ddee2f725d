// Notices when an optimizer's state, which is saved by position, is loaded for other parameters.
// Only saved_state.hpp includes it.
//
// The state keeps a digest of each parameter's name, and one of its values. Neither has to match:
// a model may be renamed, and its weights may be loaded after the optimizer's state. Only a digest
// that turns up in another place shows a mistake.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/random_stream.hpp"
#include "tinytensor/optim/optimizer_state.hpp"
#include "tinytensor/state/loading.hpp"

namespace tinytensor::detail::parameter_order {

using Parameters = List<OptimizedParameter>;
using Digests = List<std::string>;

inline constexpr const char* names_key = "name_digests";
inline constexpr const char* values_key = "value_digests";

inline std::uint64_t mixed(std::uint64_t digest, std::uint64_t next) {
  return RandomStream::mix(digest + next + 1);
}

inline std::string digest(std::string_view name) {
  std::uint64_t all = 0;
  for (const char letter : name) all = mixed(all, static_cast<unsigned char>(letter));
  return text(all);
}

/// Of the shape and a corner, as float: cheap on any device, and the same for float and double.
inline std::string digest(const RawTensor& tensor) {
  const Index edge = tensor.shape.rank() > 2 ? 4 : 32;
  std::uint64_t all = 0;
  Shape corner;
  for (const Index size : tensor.shape) {
    all = mixed(all, static_cast<std::uint64_t>(size));
    corner.push_back(size < edge ? size : edge);
  }
  const RawTensor host = on_host(converted(tensor.view(corner, tensor.strides), DType::float32));
  for (Index i = 0; i < host.numel(); ++i) {
    all = mixed(all, std::bit_cast<std::uint32_t>(static_cast<const float*>(host.data())[i]));
  }
  return text(all);
}

inline Digests split(std::string_view joined) {
  Digests digests;
  for (std::size_t end = 0; (end = joined.find(' ')) != std::string_view::npos;) {
    digests.push_back(std::string(joined.substr(0, end)));  // NOLINT(modernize-use-emplace)
    joined.remove_prefix(end + 1);
  }
  return digests;
}

inline std::string label(const Parameters& parameters, std::size_t i) {
  return text("parameter ", i, " (", parameters[i].node->label(), ')');
}

inline bool is_permutation(const Digests& saved, const Digests& now) {
  std::map<std::string, std::size_t> unmatched;
  for (const std::string& each : saved) ++unmatched[each];
  for (const std::string& each : now) {
    if (unmatched[each]-- == 0) return false;
  }
  return saved.size() == now.size();
}

/// Rejects the state, and returns true, if the digests are the saved ones in another order.
inline bool refuse_reordered(const Parameters& parameters, const Digests& saved, const Digests& now,
                             Loading& loading) {
  if (!is_permutation(saved, now)) return false;
  for (std::size_t from = 0; from < saved.size(); ++from) {
    if (saved[from] == now[from]) continue;
    std::size_t to = from + 1;
    while (now[to] != saved[from]) ++to;
    loading.reject(text("state.", from),
                   text("was saved for what is now ", label(parameters, to),
                        "; give the optimizer its parameters in the order of the saved run"));
    return true;
  }
  return false;
}

/// Rejects state that was saved for another of the checkpoint's tensors, as when two optimizers
/// change places.
inline void refuse_state_of_others(const Parameters& parameters, const Digests& saved,
                                   const Digests& now, Loading& loading) {
  std::size_t i = 0;
  while (i < saved.size() && saved[i] == now[i]) ++i;
  if (i == saved.size()) return;
  std::map<std::string, std::string> names;  // by digest
  for (const Loading::PlannedCopy& copy : loading.planned_copies()) {
    if (!is_floating(copy.source.dtype)) continue;
    const std::string key = digest(copy.source);
    if (!names.contains(key)) names[key] = copy.name;
  }
  for (; i < saved.size(); ++i) {
    if (saved[i] == now[i] || !names.contains(now[i]) || !names.contains(saved[i])) continue;
    return loading.reject(
        text("state.", i),
        text("was saved for \"", names[saved[i]], "\", not for ", label(parameters, i),
             "; give the parts and parameters in the order of the saved run"));
  }
}

inline void save(const Parameters& parameters, StateDict& state) {
  for (const OptimizedParameter& parameter : parameters) {
    state.metadata[names_key] += digest(parameter.node->title()) + ' ';
    state.metadata[values_key] += digest(parameter.node->value) + ' ';
  }
}

/// Call it once every part has planned its load, since a checkpoint also brings the weights.
inline void verify(const Parameters& parameters, Loading& loading) {
  Digests names;
  Digests values;
  for (const OptimizedParameter& parameter : parameters) {
    names.push_back(digest(parameter.node->title()));
    values.push_back(digest(loading.value_after(parameter.node->value)));
  }
  const Digests saved_values = split(loading.note(values_key));
  if (refuse_reordered(parameters, split(loading.note(names_key)), names, loading)) return;
  if (refuse_reordered(parameters, saved_values, values, loading)) return;
  if (saved_values.size() == values.size()) {
    refuse_state_of_others(parameters, saved_values, values, loading);
  }
}

}  // namespace tinytensor::detail::parameter_order
