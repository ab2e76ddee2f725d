// Notices when an optimizer's state, which is saved by position, is loaded for other parameters.
//
// The state keeps a digest of each parameter's name, and one of its values. Neither has to match:
// a model may be renamed, and its weights may be loaded after the optimizer's state. Only a digest
// that turns up in another place shows a mistake.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/random_stream.hpp"
#include "tinytensor/state/loading.hpp"

namespace tinytensor::detail {

/// A template only so that programs which save nothing do not compile it.
template <class Digests = std::vector<std::string>>
class ParameterOrder {
 public:
  explicit ParameterOrder(List<NodePtr> parameters) : parameters_(std::move(parameters)) {}

  void save(StateDict& state) const {
    for (const NodePtr& parameter : parameters_) {
      state.metadata[names_key] += digest(name_of(*parameter)) + ' ';
      state.metadata[values_key] += digest(parameter->value) + ' ';
    }
  }

  /// Call it once every part has planned its load, since a checkpoint also brings the weights.
  template <class Loading>
  void check(Loading& loading) const {
    Digests names;
    Digests values;
    for (const NodePtr& parameter : parameters_) {
      names.push_back(digest(name_of(*parameter)));
      values.push_back(digest(loading.value_after(parameter->value)));
    }
    const Digests saved_values = split(loading.note(values_key));
    if (refuse_reordered(loading, split(loading.note(names_key)), names)) return;
    if (refuse_reordered(loading, saved_values, values)) return;
    if (saved_values.size() == values.size() && saved_values != values) {
      refuse_strangers(loading, saved_values, values);
    }
  }

 private:
  static constexpr const char* names_key = "name_digests";
  static constexpr const char* values_key = "value_digests";

  static std::string name_of(const Node& parameter) { return parameter.title(); }

  static std::uint64_t mixed(std::uint64_t digest, std::uint64_t next) {
    return RandomStream::mix(digest + next + 1);
  }

  static std::string digest(std::string_view name) {
    std::uint64_t all = 0;
    for (const char letter : name) all = mixed(all, static_cast<unsigned char>(letter));
    return text(all);
  }

  /// Of the shape and a corner, as float: cheap on any device, and the same for float and double.
  static std::string digest(const RawTensor& tensor) {
    std::uint64_t all = 0;
    Shape corner;
    for (const Index size : tensor.shape) {
      all = mixed(all, static_cast<std::uint64_t>(size));
      corner.push_back(std::min<Index>(size, tensor.shape.rank() > 2 ? 4 : 32));
    }
    for (const float element : read_as<float>(tensor.view(corner, tensor.strides)).to_vector()) {
      all = mixed(all, std::bit_cast<std::uint32_t>(element));
    }
    return text(all);
  }

  static Digests split(std::string_view joined) {
    Digests digests;
    for (std::size_t end = 0; (end = joined.find(' ')) != std::string_view::npos;) {
      digests.emplace_back(joined.substr(0, end));
      joined.remove_prefix(end + 1);
    }
    return digests;
  }

  [[nodiscard]] std::string label(std::size_t i) const {
    return text("parameter ", i, " (", parameters_[i]->label(), ')');
  }

  static Digests sorted(Digests digests) {
    std::sort(digests.begin(), digests.end());
    return digests;
  }

  template <class Loading>
  bool refuse_reordered(Loading& loading, const Digests& saved, const Digests& now) const {
    if (saved == now || sorted(saved) != sorted(now)) return false;
    std::size_t from = 0;
    while (saved[from] == now[from]) ++from;
    std::size_t to = from + 1;
    while (now[to] != saved[from]) ++to;
    loading.reject(text("state.", from),
                   text("was saved for what is now ", label(to),
                        "; give the optimizer its parameters in the order of the saved run"));
    return true;
  }

  /// Finds state for another of the checkpoint's tensors, as when two optimizers change places.
  template <class Loading>
  void refuse_strangers(Loading& loading, const Digests& saved, const Digests& now) const {
    std::map<std::string, std::string> names;  // by digest
    loading.for_each_copy([&](const std::string& name, const RawTensor& value) {
      if (is_floating(value.dtype)) names.emplace(digest(value), name);
    });
    for (std::size_t i = 0; i < saved.size(); ++i) {
      const auto owner = names.find(saved[i]);
      if (saved[i] == now[i] || !names.contains(now[i]) || owner == names.end()) continue;
      return loading.reject(text("state.", i),
                            text("was saved for \"", owner->second, "\", not for ", label(i),
                                 "; give the parts and parameters in the order of the saved run"));
    }
  }

  List<NodePtr> parameters_;
};

}  // namespace tinytensor::detail
