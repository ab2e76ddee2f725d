// Defines what load_model.hpp declares.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>

#include "tinytensor/io/load_model.hpp"
#include "tinytensor/io/safetensors_reader.hpp"

namespace tinytensor::detail {

template <class Lazy>
class FileOnDemand final : public Loading::OnDemand {
 public:
  explicit FileOnDemand(const std::filesystem::path& path) : reader_(path) {
    outline_ = reader_.outline<Lazy>();
    std::size_t position = 0;
    for (const NamedTensor& entry : StateDictAccess::entries(outline_)) {
      positions_[entry.name] = position++;
    }
  }

  [[nodiscard]] const StateDict& outline() const { return outline_; }
  RawTensor fetch(const std::string& name) override {
    return reader_.read_one<Lazy>(positions_.at(name));
  }

 private:
  SafetensorsReader reader_;
  StateDict outline_;
  std::map<std::string, std::size_t> positions_;
};

template <class Lazy>
LoadResult load_from_file(const std::filesystem::path& path, LoadOptions options, const void* model,
                          void (*plan)(const void* model, Loading& loading)) {
  try {
    FileOnDemand<Lazy> file(path);
    Loading loading(file.outline());
    loading.fetch_from(file);
    plan(model, loading);
    return loading.finish("load_model", options);
  } catch (const Error& error) {
    fail("cannot load \"", path.native(), "\": ", error.what());
  }
}

}  // namespace tinytensor::detail
