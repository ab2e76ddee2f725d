// Where the probes of one call go.
#pragma once

#include <string_view>

#include "tinytensor/record/record_file.hpp"

namespace tinytensor::detail::probing {

/// Each probe is written to the record as soon as it has run, so only one is in memory.
class ProbeLog {
 public:
  ProbeLog(record::RecordFile& file, const record::RecordedNode& entry)
      : file_(&file), entry_(&entry) {}
  /// Collects the probes instead, for a sweep to run.
  explicit ProbeLog(List<record::Probe>& kept) : kept_(&kept) {}

  void add(const record::Probe& probe) {
    if (kept_ != nullptr) return kept_->push_back(probe);
    if (probe.value) return file_->add_probe(*entry_, probe);
    refuse(probe.kind, probe.error);
  }

  /// The kind "all" says that the call cannot be probed at all.
  void refuse(std::string_view kind, std::string_view error) {
    record::JsonList item;
    item.add_string("kind", kind);
    item.add_string("error", error);
    refused_.add(item.object());
  }

  void finish() { file_->fields_of(*entry_).add("refused_probes", refused_.array()); }

 private:
  record::RecordFile* file_ = nullptr;
  const record::RecordedNode* entry_ = nullptr;
  List<record::Probe>* kept_ = nullptr;
  record::JsonList refused_;
};

}  // namespace tinytensor::detail::probing
