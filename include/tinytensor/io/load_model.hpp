// Loads a model from a safetensors file without holding its weights twice.
#pragma once

#include <filesystem>

#include "tinytensor/state/loading.hpp"

namespace tinytensor {
namespace detail {

/// `plan(model, loading)` plans the load. It is a template so that only its callers compile it.
template <class = void>
LoadResult load_from_file(const std::filesystem::path& path, LoadOptions options, const void* model,
                          void (*plan)(const void* model, Loading& loading));

}  // namespace detail

/// As `model.load_state_dict(load_safetensors(path), options)`, with one tensor of the file in
/// memory at a time. Every name, shape and type is checked before the first weight changes.
template <class Model>
LoadResult load_model(const Model& model, const std::filesystem::path& path,
                      LoadOptions options = {}) {
  static_assert(detail::LoadAccess::kind<Model>() == "model", "load_model takes a module");
  return detail::load_from_file(
      path, options, &model, [](const void* part, detail::Loading& loading) {
        detail::LoadAccess::plan(*static_cast<const Model*>(part), loading);
      });
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/load_model.ipp"
#endif
