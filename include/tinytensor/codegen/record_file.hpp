// Lays a recording out as a safetensors file, with the graph as JSON (docs/record-format.md).
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/codegen/naming.hpp"
#include "tinytensor/io/safetensors_writer.hpp"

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

TINYTENSOR_COLD inline bool same_bits(const RawTensor& a, const RawTensor& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  if (a.numel() == 0 || (a.data() == b.data() && a.strides == b.strides)) return true;
  return std::memcmp(on_host(a).data(), on_host(b).data(), a.byte_count()) == 0;
}

/// A JSON object or array. Members with no content are left out.
class JsonList {
 public:
  TINYTENSOR_COLD void add(std::string_view json) {
    if (!items_.empty()) items_ += ',';
    items_ += json;
  }

  TINYTENSOR_COLD void add(std::string_view key, std::string_view json) {
    if (json.empty()) return;
    add(json_string(key));
    (items_ += ':') += json;
  }

  TINYTENSOR_COLD void add_string(std::string_view key, std::string_view value) {
    if (!value.empty()) add(key, json_string(value));
  }

  [[nodiscard]] std::string object() const { return enclosed('{', '}'); }
  [[nodiscard]] std::string array() const { return enclosed('[', ']'); }

 private:
  [[nodiscard, gnu::cold, gnu::noinline]] std::string enclosed(char opener, char closer) const {
    return items_.empty() ? items_ : text(opener, items_, closer);
  }

  std::string items_;
};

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

class RecordFile {
 public:
  /// `script` is the text that the id must also depend on.
  TINYTENSOR_COLD RecordFile(const Recording& recording, const OptimizerPart* optimizer,
                             std::string_view script)
      : recording_(recording), optimizer_(optimizer) {
    JsonList nodes;
    for (const RecordedNode& entry : recording.nodes()) nodes.add(node_json(entry));
    JsonList graph;
    graph.add_string("root", recording.root().identifier);
    graph.add("nodes", nodes.array());
    graph.add("unchecked_ops", gaps_json(recording.unchecked_ops, "op", "reason"));
    const std::string json = graph.object();
    check(json_string(json).size() + header_bytes_ < largest_header, "generate_test: a graph of ",
          recording.nodes().size(), " nodes is too large for a record; check a part of it");
    for (const std::string_view part : {std::string_view(json), script}) {
      for (const char c : part) absorb(static_cast<unsigned char>(c));
    }
    writer_.add_metadata("format", "tinytensor-record");
    writer_.add_metadata("version", text(record_version));
    writer_.add_metadata("id", id());
    writer_.add_metadata("graph", json);
  }

  /// A hash of the contents, so the same step always gives the same files.
  [[nodiscard]] std::string id() const { return hexadecimal(hash_); }

  void write(AtomicFile& file) const { writer_.write(file); }

  /// Stores a tensor under the key that `parts` spell, and returns the key.
  TINYTENSOR_COLD std::string store(std::initializer_list<std::string_view> parts,
                                    const RawTensor& tensor) {
    std::string key;
    for (const std::string_view part : parts) key += part;
    writer_.add(key, tensor);
    absorb(checksum(tensor));
    header_bytes_ += key.size() + 72 + 4 * static_cast<std::size_t>(tensor.shape.rank());
    return key;
  }

  /// Stores a gradient for `owner`, unless that would repeat the owner's recorded one.
  TINYTENSOR_COLD std::string store_gradient(const RecordedNode& owner, std::string_view suffix,
                                             std::string_view source, const RawTensor& gradient) {
    if (owner.run.grad && same_bits(gradient, owner.run.grad->value)) {
      return text(owner.identifier, ".grad");
    }
    return store({owner.identifier, suffix, source}, gradient);
  }

 private:
  // The most that safetensors' own reader takes.
  static constexpr std::size_t largest_header = 100'000'000;

  void absorb(std::uint64_t bits) { hash_ = RandomStream::mix(hash_ + bits + 1); }

  /// Stores a tensor, if there is one, and names it in `json`.
  TINYTENSOR_COLD void put(JsonList& json, std::string_view field,
                           std::initializer_list<std::string_view> key, const NodePtr& tensor) {
    if (tensor) json.add_string(field, store(key, tensor->value));
  }

  /// As `put`, for a tensor that an earlier probe may have stored already.
  TINYTENSOR_COLD void put_once(JsonList& json, std::string_view field,
                                std::initializer_list<std::string_view> key,
                                const NodePtr& tensor) {
    if (!tensor) return;
    std::string& known = drawn_[tensor->age_rank];
    if (known.empty()) known = store(key, tensor->value);
    json.add_string(field, known);
  }

  TINYTENSOR_COLD std::string node_json(const RecordedNode& entry) {
    const Node& node = *entry.node;
    const CustomNodeBase* custom = as_custom(entry);
    JsonList json;
    json.add_string("id", store({entry.identifier}, node.value));
    if (node.name != entry.identifier) json.add_string("name", node.name);
    json.add("op", json_string(node.op_name()));
    if (node.requires_grad()) json.add("requires_grad", "true");
    if (node.is_leaf()) json.add_string("checksum", hexadecimal(checksum(node.value)));
    if (custom != nullptr) add_declaration(json, entry, custom->declaration());
    if (may_use_tf32(node)) json.add_string("precision", precision_name(Precision::tf32));
    json.add_string("preamble", entry.preamble);
    add_run(json, entry, entry.run, entry.identifier);
    if (entry.stored_grad) {
      json.add_string("stored_grad",
                      store_gradient(entry, ".stored_grad", {}, entry.stored_grad->value));
    }
    if (entry.unchecked_grad != nullptr) json.add_string("unchecked_grad", entry.unchecked_grad);

    JsonList probes;
    drawn_.clear();
    int count = 0;
    for (const Run* run = entry.run.next.get(); run != nullptr; run = run->next.get()) {
      JsonList probe;
      add_run(probe, entry, *run, text(entry.identifier, ".probe", ++count));
      probes.add(probe.object());
    }
    json.add("probes", probes.array());
    json.add("refused_probes", gaps_json(entry.refused_probes, "kind", "error"));
    if (entry.step != nullptr) json.add("steps", optimizer_->store(entry, *this));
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

  TINYTENSOR_COLD void add_run(JsonList& json, const RecordedNode& entry, const Run& run,
                               std::string_view prefix) {
    JsonList inputs;
    JsonList shares;
    JsonList after;
    for (std::size_t i = 0; i < run.uses.size(); ++i) {
      const RecordedNode& input = recording_.input(entry, i);
      const std::string& name = input.identifier;
      const Use& use = run.uses[i];
      if (run.probe.empty()) {
        inputs.add(json_string(name));
        if (use.share)
          shares.add_string(name, store_gradient(input, ".grad.from.", prefix, use.share->value));
      } else {
        put_once(inputs, name, {prefix, ".input.", name}, use.value);
        put(shares, name, {prefix, ".share.", name}, use.share);
      }
      put(after, name, {prefix, ".after.", name}, use.after);
    }
    json.add_string("kind", run.probe);
    put(json, "value", {prefix}, run.value);
    json.add("inputs", run.probe.empty() ? inputs.array() : inputs.object());
    if (run.probe.empty()) {
      put(json, "grad", {prefix, ".grad"}, run.grad);
    } else {
      put_once(json, "grad", {prefix, ".grad"}, run.grad);
    }
    json.add("shares", shares.object());
    json.add("after", after.object());
  }

  const Recording& recording_;
  const OptimizerPart* optimizer_;
  SafetensorsWriter writer_;
  /// The keys of what the current node's probes were given, by the `age_rank` of its leaf.
  std::map<std::uint64_t, std::string> drawn_;
  std::size_t header_bytes_ = 0;
  std::uint64_t hash_ = 0;
};

}  // namespace tinytensor::detail::codegen
