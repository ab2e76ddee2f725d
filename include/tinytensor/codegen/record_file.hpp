// Writes a recording, while its gradients and probes are made, as a safetensors file, with the
// graph as JSON (docs/record-format.md).
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/codegen/naming.hpp"
#include "tinytensor/codegen/tensor_store.hpp"

namespace tinytensor::detail::codegen {

constexpr int record_version = 2;

/// Empty for an op that works in its tensors' own type.
constexpr std::string_view precision_name(Precision precision) {
  return precision == Precision::tf32       ? "tf32"
         : precision == Precision::bfloat16 ? "bfloat16"
         : precision == Precision::half     ? "half"
                                            : "";
}

/// Whether the node's products could take TF32 when it ran, or can now that its rule is run again.
inline bool may_use_tf32(const Node& node) {
  const OpType op = node.type;
  const bool multiplies = op == OpType::matmul || op == OpType::linear || op == OpType::conv1d ||
                          op == OpType::conv2d || op == OpType::conv2d_input ||
                          op == OpType::conv2d_weight || op == OpType::conv_transpose2d ||
                          op == OpType::scaled_dot_product_attention;
  return multiplies && node.value.dtype == DType::float32 && node.value.device().is_cuda() &&
         (node.tf32_was_allowed || cuda::allow_tf32());
}

/// The sum of the elements' bits, modulo 2^64.
inline std::uint64_t checksum(const RawTensor& tensor) {
  const RawTensor host = on_host(tensor);
  const auto sum_of = [&](auto bits) {
    std::uint64_t sum = 0;
    const auto* bytes = static_cast<const unsigned char*>(host.data());
    for (std::size_t at = 0, end = host.byte_count(); at < end; at += sizeof bits) {
      std::memcpy(&bits, bytes + at, sizeof bits);
      sum += bits;
    }
    return sum;
  };
  const std::size_t size = size_of(host.dtype);
  return size == 8   ? sum_of(std::uint64_t{})
         : size == 4 ? sum_of(std::uint32_t{})
                     : sum_of(std::uint8_t{});
}

TINYTENSOR_COLD inline std::string hexadecimal(std::uint64_t number) {
  std::string digits(16, '0');
  for (std::size_t i = digits.size(); i-- > 0; number /= 16) {
    digits[i] = "0123456789abcdef"[number % 16];
  }
  return digits;
}

TINYTENSOR_COLD inline std::string gaps_json(const List<Gap>& gaps, std::string_view subject,
                                             std::string_view reason) {
  JsonList list;
  for (const Gap& gap : gaps) {
    JsonList item;
    item.add(subject, json_string(gap.subject));
    item.add(reason, json_string(gap.reason));
    list.add(item.object());
  }
  return list.array();
}

/// It holds on to no tensor, so a pass that it watches needs no more memory than `backward()`.
class RecordFile final : GradientObserver {
 public:
  /// Stores the values.
  TINYTENSOR_COLD RecordFile(const Recording& recording, AtomicFile& file)
      : recording_(recording),
        tensors_(file, bytes_of_values(recording)),
        stored_(recording.nodes().size()) {
    for (const RecordedNode& entry : recording.nodes()) {
      tensors_.store_value(entry.identifier, entry.node->value);
      stored_of(*entry.node).shares = List<std::string>(entry.inputs.size());
    }
  }

  /// Runs a backward pass, through the same engine as training, that changes no `grad()`.
  void add_gradients(const NodePtr& root, const RawTensor& seed) {
    observe_backward(root, seed, *this);
  }

  TINYTENSOR_COLD void add_probe(const RecordedNode& entry, const Run& run) {
    Stored& stored = stored_of(*entry.node);
    const std::string prefix = text(entry.identifier, ".probe", ++stored.probe_count);
    JsonList json;
    json.add_string("kind", run.probe);
    json.add("inputs", store_uses(entry, run, &Use::value, text(prefix, ".input.")));
    json.add_string("value", store(prefix, run.value->value));
    if (run.grad) json.add_string("grad", store(text(prefix, ".grad"), run.grad->value));
    json.add("shares", store_uses(entry, run, &Use::share, text(prefix, ".share.")));
    json.add("after", store_uses(entry, run, &Use::after, text(prefix, ".after.")));
    stored.probes.add(json.object());
  }

  void set_steps(const RecordedNode& entry, std::string json) {
    stored_of(*entry.node).steps = std::move(json);
  }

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
    graph.add("unchecked_ops", gaps_json(recording_.unchecked_ops, "op", "reason"));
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
    std::string steps;
    bool got_a_share = false;
    /// The first share that it got is most often its whole gradient, and then takes that key. It
    /// waits here until that is known; the engine holds it for just as long.
    NodePtr waiting;
    const Node* waiting_from = nullptr;
    std::size_t waiting_edge = 0;
  };

  static std::size_t bytes_of_values(const Recording& recording) {
    std::size_t bytes = 0;
    for (const RecordedNode& entry : recording.nodes()) {
      const Node& node = *entry.node;
      const bool view =
          !node.inputs.empty() && node.value.storage == node.inputs[0].node->value.storage;
      if (!view) bytes += node.value.byte_count();
    }
    return bytes;
  }

  Stored& stored_of(const Node& node) { return stored_[recording_.place_of(node)]; }

  [[nodiscard]] const RecordedNode& entry_of(const Node& node) const {
    return recording_.nodes()[recording_.place_of(node)];
  }

  /// The key of a share, which is at first the one that it should get if it is new.
  TINYTENSOR_COLD std::string& share_key(const Node& consumer, std::size_t edge) {
    const RecordedNode& entry = entry_of(consumer);
    const std::string& input = recording_.input(entry, entry.operands[edge]).identifier;
    return stored_of(consumer).shares[entry.operands[edge]] =
               text(input, ".grad.from.", entry.identifier);
  }

  TINYTENSOR_COLD void store_waiting_share(Stored& stored) {
    if (!stored.waiting) return;
    std::string& key = share_key(*stored.waiting_from, stored.waiting_edge);
    key = store(key, std::exchange(stored.waiting, nullptr)->value);
  }

  [[gnu::cold]] void on_gradient(const Node& node, const NodePtr& gradient) override {
    Stored& stored = stored_of(node);
    stored.grad = store(text(entry_of(node).identifier, ".grad"), gradient->value);
    if (stored.waiting == gradient) {
      share_key(*stored.waiting_from, stored.waiting_edge) = stored.grad;
      stored.waiting = nullptr;
    }
    store_waiting_share(stored);
  }

  [[gnu::cold]] void on_share(const Node& consumer, std::size_t edge,
                              const NodePtr& share) override {
    Stored& receiver = stored_of(*consumer.inputs[edge].node);
    store_waiting_share(receiver);
    receiver.waiting = share;
    receiver.waiting_from = &consumer;
    receiver.waiting_edge = edge;
    if (std::exchange(receiver.got_a_share, true)) store_waiting_share(receiver);
  }

  [[gnu::cold]] void on_part(const Node& consumer, std::size_t edge, PartOfTensor part) override {
    const Node& input = *consumer.inputs[edge].node;
    store_waiting_share(stored_of(input));
    stored_of(input).got_a_share = true;
    tensors_.add_part(share_key(consumer, edge), input.value.shape, part, stored_of(consumer).grad,
                      consumer.value.shape.rank());
  }

  /// Stores one kind of tensor for each input that has it, and returns their keys as JSON.
  TINYTENSOR_COLD std::string store_uses(const RecordedNode& entry, const Run& run,
                                         NodePtr Use::*kind, std::string_view prefix) {
    JsonList json;
    for (std::size_t i = 0; i < run.uses.size(); ++i) {
      const std::string& name = recording_.input(entry, i).identifier;
      const NodePtr& tensor = run.uses[i].*kind;
      if (tensor) json.add_string(name, store(text(prefix, name), tensor->value));
    }
    return json.object();
  }

  TINYTENSOR_COLD std::string node_json(const RecordedNode& entry) {
    const Node& node = *entry.node;
    const CustomNodeBase* custom = as_custom(entry);
    const Stored& stored = stored_of(node);
    JsonList json;
    json.add_string("id", entry.identifier);
    if (entry.name != entry.identifier) json.add_string("name", entry.name);
    json.add("op", json_string(node.op_name()));
    if (node.requires_grad()) json.add("requires_grad", "true");
    if (node.is_leaf()) json.add_string("checksum", hexadecimal(checksum(node.value)));
    if (custom != nullptr) add_declaration(json, entry, custom->declaration());
    if (may_use_tf32(node)) json.add_string("precision", precision_name(Precision::tf32));
    json.add_string("preamble", entry.preamble);
    JsonList inputs;
    JsonList shares;
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      inputs.add(json_string(recording_.input(entry, i).identifier));
      shares.add_string(recording_.input(entry, i).identifier, stored.shares[i]);
    }
    json.add("inputs", inputs.array());
    json.add_string("grad", stored.grad);
    json.add("shares", shares.object());
    json.add("after", store_uses(entry, entry.run, &Use::after, text(entry.identifier, ".after.")));
    if (entry.stored_grad) {
      json.add_string("stored_grad",
                      store(text(entry.identifier, ".stored_grad"), entry.stored_grad->value));
    }
    if (entry.unchecked_grad != nullptr) json.add_string("unchecked_grad", entry.unchecked_grad);
    json.add("probes", stored.probes.array());
    json.add("refused_probes", gaps_json(entry.refused_probes, "kind", "error"));
    json.add("steps", stored.steps);
    return json.object();
  }

  TINYTENSOR_COLD void add_declaration(JsonList& json, const RecordedNode& entry,
                                       const Declaration& declared) const {
    const auto about = [&](std::optional<std::size_t> input) {
      JsonList item;
      if (input)
        item.add_string("input", recording_.input(entry, entry.operands[*input]).identifier);
      return item;
    };
    JsonList quantised;
    for (const Quantisation& rounding : declared.quantised) {
      JsonList item = about(rounding.input);
      item.add("bits", text(rounding.bits));
      item.add("block", text(rounding.block));
      quantised.add(item.object());
    }
    JsonList approximate;
    for (const auto& [function, error] : declared.approximate)
      approximate.add(function, text(error));
    JsonList ranges;
    for (const InputRange& range : declared.ranges) {
      JsonList item = about(range.input);
      if (std::isfinite(range.low)) item.add("low", text(range.low));
      if (std::isfinite(range.high)) item.add("high", text(range.high));
      if (std::isfinite(range.low) || std::isfinite(range.high)) ranges.add(item.object());
    }
    json.add_string("precision", precision_name(declared.precision));
    json.add_string("accumulator", precision_name(declared.accumulator));
    json.add("quantised", quantised.array());
    json.add("approximate", approximate.object());
    json.add("ranges", ranges.array());
  }

  const Recording& recording_;
  TensorStore tensors_;
  /// By place in the recording.
  List<Stored> stored_;
};

}  // namespace tinytensor::detail::codegen
