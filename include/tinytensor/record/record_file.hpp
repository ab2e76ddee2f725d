// Writes a record: a safetensors file with the graph as JSON (docs/record-format.md).
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/engine.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/record/recording.hpp"
#include "tinytensor/record/tensor_store.hpp"

namespace tinytensor::detail::record {

constexpr int record_version = 3;

/// One more run of an op, on other inputs. Its lists have an entry for each distinct input.
struct Probe {
  std::string kind;
  /// Null where the recorded input was used.
  List<NodePtr> inputs{};
  /// The result, and the gradient that it was given.
  NodePtr value{};
  NodePtr grad{};
  /// The gradients that the op gave to its inputs.
  List<NodePtr> shares{};
  /// Why there is no `value`.
  std::string error{};
  /// What the op left in the inputs that it updates.
  List<NodePtr> after{};
};

/// By distinct input of `entry`, what `run` left in it, as batch norm leaves running statistics.
/// `run` is the entry's node or a replay of it. An input that the op only reads gets null.
TINYTENSOR_COLD inline List<NodePtr> inputs_after(const RecordedNode& entry, const Node& run) {
  List<NodePtr> after(entry.inputs.size());
  for (const Effect& effect : run.effects()) {
    after[entry.operands[effect.input]] = make_leaf(effect.after);
  }
  return after;
}

/// Tensors are written as they come, so a backward pass that it watches needs no more memory than
/// `backward()` does.
class RecordFile final : GradientObserver {
 public:
  TINYTENSOR_COLD RecordFile(const Recording& recording, AtomicFile& file)
      : recording_(recording),
        tensors_(file, bytes_of_values(recording)),
        stored_(recording.nodes().size()) {}

  /// Call it for each node in turn, while that has its value, and before anything else.
  TINYTENSOR_COLD void add_value(const RecordedNode& entry) {
    tensors_.store_value(entry.identifier, entry.node->value, entry.memory);
    stored_of(*entry.node).shares = List<std::string>(entry.inputs.size());
  }

  /// Runs a backward pass, through the same engine as training, that changes no `grad()`.
  void add_gradients(const NodePtr& root, const RawTensor& seed) {
    observe_backward(root, seed, *this);
  }

  TINYTENSOR_COLD void add_probe(const RecordedNode& entry, const Probe& probe) {
    Stored& stored = stored_of(*entry.node);
    const std::string prefix = text(entry.identifier, ".probe", ++stored.probe_count);
    JsonList json;
    json.add_string("kind", probe.kind);
    json.add("inputs", store_by_input(entry, probe.inputs, text(prefix, ".input.")));
    json.add_string("value", store(prefix, probe.value->value));
    if (probe.grad) json.add_string("grad", store(text(prefix, ".grad"), probe.grad->value));
    json.add("shares", store_by_input(entry, probe.shares, text(prefix, ".share.")));
    json.add("after", store_by_input(entry, probe.after, text(prefix, ".after.")));
    stored.probes.add(json.object());
  }

  /// Where to add further fields to a node's JSON, and to the graph's.
  JsonList& fields_of(const RecordedNode& entry) { return stored_of(*entry.node).fields; }
  JsonList& graph_fields() { return graph_fields_; }

  /// Returns `key`, or that of an equal tensor that is stored already.
  std::string store(const std::string& key, const RawTensor& tensor) {
    return tensors_.store(key, tensor);
  }

  /// Writes the graph, and returns the record's id. That is a hash of the contents and of `script`,
  /// so the same step always gives the same files.
  TINYTENSOR_COLD std::string finish(std::string_view script) {
    JsonList nodes;
    for (const RecordedNode& entry : recording_.nodes()) nodes.add(node_json(entry));
    JsonList graph;
    graph.add_string("root", recording_.root().identifier);
    graph.add("nodes", nodes.array());
    graph.extend(graph_fields_);
    tensors_.describe(graph);
    const std::string json = graph.object();
    const std::uint64_t hash = hash_bytes(tensors_.hash(), json.data(), json.size());
    std::string id = hexadecimal(hash_bytes(hash, script.data(), script.size()));
    JsonList metadata;
    metadata.add_string("format", "tinytensor-record");
    metadata.add_string("version", text(record_version));
    metadata.add_string("id", id);
    metadata.add_string("graph", json);
    std::string header = tensors_.header(metadata.object());
    check(header.size() + 8 <= largest_header, "generate_test: a graph of ",
          recording_.nodes().size(), " nodes is too large for a record; check a part of it");
    tensors_.finish(std::move(header));
    return id;
  }

 private:
  // The most that safetensors' own reader takes.
  static constexpr std::size_t largest_header = 100'000'000;

  /// The keys, or the JSON, of what has been stored for one node.
  struct Stored {
    std::string grad;
    /// What it gave to each distinct input.
    List<std::string> shares;
    JsonList probes;
    int probe_count = 0;
    JsonList fields;
    bool got_a_share = false;
    /// The first share that it got. Most nodes have one consumer, so the share is the whole
    /// gradient and both get one key. It is held until that is known, as the engine holds it.
    NodePtr waiting;
    const Node* waiting_from = nullptr;
    std::size_t waiting_edge = 0;
  };

  TINYTENSOR_COLD static std::size_t bytes_of_values(const Recording& recording) {
    std::size_t bytes = 0;
    for (const RecordedNode& entry : recording.nodes()) {
      const Node& node = *entry.node;
      const auto count = static_cast<std::size_t>(node.value.shape.numel());
      if (!node.is_view) bytes += count * size_of(node.value.dtype);
    }
    return bytes;
  }

  Stored& stored_of(const Node& node) { return stored_[recording_.place_of(node)]; }

  /// Whether the node's products could take TF32 when it ran, or can now that its rule runs again.
  TINYTENSOR_COLD static bool may_use_tf32(const Node& node) {
    return node.traits().product && node.value.dtype == DType::float32 && node.device().is_cuda() &&
           (node.settings.allow_tf32 || cuda::allow_tf32());
  }

  /// Gives a share its own key. The caller replaces that if an equal tensor is stored already.
  TINYTENSOR_COLD std::string& share_key(const Node& consumer, std::size_t edge) {
    const RecordedNode& entry = recording_[consumer];
    const std::string& input = recording_.operand(entry, edge).identifier;
    return stored_of(consumer).shares[entry.operands[edge]] =
               text(input, ".grad.from.", entry.identifier);
  }

  TINYTENSOR_COLD void store_waiting_share(Stored& stored) {
    if (!stored.waiting) return;
    std::string& key = share_key(*stored.waiting_from, stored.waiting_edge);
    key = store(key, std::exchange(stored.waiting, nullptr)->value);
  }

  TINYTENSOR_COLD void on_gradient(const Node& node, const NodePtr& gradient) override {
    Stored& stored = stored_of(node);
    stored.grad = store(text(recording_[node].identifier, ".grad"), gradient->value);
    if (stored.waiting == gradient) {
      share_key(*stored.waiting_from, stored.waiting_edge) = stored.grad;
      stored.waiting = nullptr;
    }
    store_waiting_share(stored);
  }

  TINYTENSOR_COLD void on_share(const Node& consumer, std::size_t edge,
                                const NodePtr& share) override {
    Stored& receiver = stored_of(*consumer.inputs[edge].node);
    store_waiting_share(receiver);
    receiver.waiting = share;
    receiver.waiting_from = &consumer;
    receiver.waiting_edge = edge;
    if (std::exchange(receiver.got_a_share, true)) store_waiting_share(receiver);
  }

  TINYTENSOR_COLD void on_part(const Node& consumer, std::size_t edge, PartOfTensor part) override {
    const Node& input = *consumer.inputs[edge].node;
    store_waiting_share(stored_of(input));
    stored_of(input).got_a_share = true;
    tensors_.add_part(share_key(consumer, edge), input.value.shape, part, stored_of(consumer).grad,
                      consumer.value.shape.rank());
  }

  /// Stores a tensor for each distinct input that has one, and returns their keys as JSON.
  TINYTENSOR_COLD std::string store_by_input(const RecordedNode& entry,
                                             const List<NodePtr>& tensors,
                                             std::string_view prefix) {
    JsonList json;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const std::string& name = recording_.input(entry, i).identifier;
      if (tensors[i]) json.add_string(name, store(text(prefix, name), tensors[i]->value));
    }
    return json.object();
  }

  TINYTENSOR_COLD std::string node_json(const RecordedNode& entry) {
    const Node& node = *entry.node;
    const Stored& stored = stored_of(node);
    JsonList json;
    json.add_string("id", entry.identifier);
    if (entry.name != entry.identifier) json.add_string("name", entry.name);
    json.add_string("op", node.op_name());
    if (node.requires_grad()) json.add("requires_grad", "true");
    if (node.is_leaf()) json.add_string("checksum", hexadecimal(checksum(node.value)));
    if (may_use_tf32(node)) json.add_string("precision", "tf32");
    JsonList inputs;
    JsonList shares;
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      inputs.add(json_string(recording_.input(entry, i).identifier));
      shares.add_string(recording_.input(entry, i).identifier, stored.shares[i]);
    }
    json.add("inputs", inputs.array());
    json.add_string("grad", stored.grad);
    json.add("shares", shares.object());
    json.add("after",
             store_by_input(entry, inputs_after(entry, node), text(entry.identifier, ".after.")));
    if (entry.stored_grad) {
      json.add_string("stored_grad",
                      store(text(entry.identifier, ".stored_grad"), entry.stored_grad->value));
    }
    if (entry.unchecked_grad != nullptr) json.add_string("unchecked_grad", entry.unchecked_grad);
    json.add("probes", stored.probes.array());
    json.extend(stored.fields);
    return json.object();
  }

  const Recording& recording_;
  TensorStore tensors_;
  /// By place in the recording.
  List<Stored> stored_;
  JsonList graph_fields_;
};

}  // namespace tinytensor::detail::record
