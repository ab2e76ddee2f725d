// Writes every node's value to a record, rebuilding those that the graph has freed.
#pragma once

#include "tinytensor/autograd/checked_replay.hpp"
#include "tinytensor/record/probes.hpp"
#include "tinytensor/record/record_file.hpp"

namespace tinytensor::detail::record {

/// Only a few rebuilt values are in memory at a time, and none afterwards. Throws unless they lead
/// to the kept values bit for bit, since the record would not be of what training computed.
TINYTENSOR_COLD inline void add_values(Recording& recording, RecordFile& record, bool probes) {
  CheckedReplay replay(recording.walk());
  for (RecordedNode& entry : recording.nodes()) {
    const Node& node = *entry.node;
    if (node.is_view) {
      entry.memory = recording.input(entry, 0).memory;
    } else if (const NodePtr kept = node.if_kept()) {
      entry.memory = kept->value.storage.get();
    } else {
      entry.memory = &node;  // a rebuilt value's own address will be reused
    }
    replay.visit(node);
    record.add_value(entry);
    if (probes) note_for_probes(entry, node.value);
  }
  if (replay.rebuilt() > 0) record.graph_fields().add("rebuilt", text(replay.rebuilt()));
}

}  // namespace tinytensor::detail::record
