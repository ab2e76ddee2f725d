// Reads an ONNX file into a Graph. The field numbers are those of onnx.proto.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/onnx/branches.hpp"
#include "tinytensor/onnx/tensor_reader.hpp"

namespace tinytensor::detail::onnx {

/// It recurses only into the branches of an If, and at most `max_nesting` deep.
class Reader {
 public:
  /// Errors give the reason alone.
  static Graph read(const std::filesystem::path& path, std::uintmax_t max_bytes) {
    InputFile file(path, "it");
    check(file.size() > 0, "it is empty");
    check(file.size() <= max_file_bytes, "it has ", file.size(), " bytes, and the limit is ",
          max_file_bytes, "; save the weights as external data");
    std::string bytes(file.size(), '\0');
    file.read(0, bytes.data(), bytes.size());
    check(!bytes.starts_with("\x1f\x8b"), "it is compressed; unpack it with gunzip");
    check(!bytes.starts_with("PK\3\4"), "it is a zip archive; torch.onnx.export writes ONNX");
    check(!bytes.starts_with('<'), "it is a web page; the download probably failed");

    Reader reader(TensorReader(path, max_bytes));
    try {
      reader.read_model(bytes);
    } catch (const protozero::end_of_buffer_exception&) {
      fail("it is truncated, or not an ONNX file: a field runs past the end");
    } catch (const protozero::exception& error) {
      fail("it is damaged, or not an ONNX file: ", error.what());
    }
    inline_branches(reader.graph_);
    return std::move(reader.graph_);
  }

 private:
  explicit Reader(TensorReader tensors) : tensors_(std::move(tensors)) {}

  static bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

  template <class Entry, class Source>
  void add(std::vector<Entry>& list, Source&& entry) {
    check(++entries_ <= max_entries, "the graph passes the limit of ", max_entries,
          " nodes, connections, attributes and tensors");
    list.emplace_back(std::forward<Source>(entry));
  }

  void read_model(std::string_view message) {
    int graphs = 0;
    int opsets = 0;
    for (Fields fields(message); const auto field = fields.next();) {
      if (field == 7) read_graph(fields.bytes(), graph_, 0);
      if (field == 8) read_opset(fields.bytes());
      graphs += static_cast<int>(field == 7);
      opsets += static_cast<int>(field == 8);
    }
    check(graphs > 0, "it is truncated, or not an ONNX file: it holds no graph");
    check(opsets > 0, "it is truncated, or not an ONNX file: it names no opset");
  }

  void read_opset(std::string_view message) {
    std::string_view domain;
    Index version = 0;
    for (Fields fields(message); const auto field = fields.next();) {
      if (field == 1) domain = fields.bytes();
      if (field == 2) version = fields.integer();
    }
    if (is_standard(domain)) graph_.opset = version;
  }

  void read_graph(std::string_view message, Graph& graph, int depth) {
    for (Fields fields(message); const auto field = fields.next();) {
      if (field == 1) add(graph.operations, read_operation(fields.bytes(), depth));
      if (field == 5) add(graph.initializers, read_tensor(fields.bytes()));
      if (field == 11) add(graph.inputs, read_port(fields.bytes()));
      if (field == 12) add(graph.outputs, read_port(fields.bytes()));
      if (field == 15) add(graph_.unsupported, "a sparse initializer");
    }
  }

  Operation read_operation(std::string_view message, int depth) {
    Operation operation;
    std::string_view domain;
    for (Fields fields(message); const auto field = fields.next();) {
      if (field == 1) add(operation.inputs, fields.bytes());
      if (field == 2) add(operation.outputs, fields.bytes());
      if (field == 3) operation.name = fields.bytes();
      if (field == 4) operation.type = fields.bytes();
      if (field == 5) add(operation.attributes, read_attribute(fields.bytes()));
      if (field == 7) domain = fields.bytes();
    }
    if (!is_standard(domain)) operation.type = text(domain, '.', operation.type);
    if (operation.type == "If") {
      check(depth < max_nesting, operation, " passes the limit of ", max_nesting, " nested graphs");
      for (const std::string_view name : {"then_branch", "else_branch"}) {
        const std::string_view branch = nested_graph(message, name);
        check(!branch.empty(), operation, " has no ", name);
        read_graph(branch, operation.branches.emplace_back(), depth + 1);
      }
    }
    return operation;
  }

  /// The graph in a node's attribute of that name, or nothing.
  static std::string_view nested_graph(std::string_view node, std::string_view wanted) {
    for (Fields fields(node); const auto field = fields.next();) {
      if (field != 5) continue;
      std::string_view name;
      std::string_view graph;
      for (Fields attribute(fields.bytes()); const auto kind = attribute.next();) {
        if (kind == 1) name = attribute.bytes();
        if (kind == 6) graph = attribute.bytes();
      }
      if (name == wanted) return graph;
    }
    return {};
  }

  Attribute read_attribute(std::string_view message) {
    Attribute attribute;
    Index kind = 0;
    double real = 0;
    Index integer = 0;
    std::string word;
    std::string_view tensor;
    std::vector<double> reals;
    std::vector<Index> integers;
    std::vector<std::string> words;
    for (Fields fields(message); const auto field = fields.next();) {
      if (field == 1) attribute.name = fields.bytes();
      if (field == 2) real = fields.single();
      if (field == 3) integer = fields.integer();
      if (field == 4) word = fields.bytes();
      if (field == 5) tensor = fields.bytes();
      if (field == 7) fields.add_singles(reals);
      if (field == 8) fields.add_integers(integers);
      if (field == 9) add(words, fields.bytes());
      if (field == 20) kind = fields.integer();
    }
    if (kind == 1) attribute.value = real;
    if (kind == 2) attribute.value = integer;
    if (kind == 3) attribute.value = word;
    if (kind == 4) {
      const Initializer stored = read_tensor(tensor);
      attribute.value = stored.value;
      attribute.type = stored.type;
    }
    if (kind == 6) attribute.value = reals;
    if (kind == 7) attribute.value = integers;
    if (kind == 8) attribute.value = words;
    return attribute;
  }

  Initializer read_tensor(std::string_view message) {
    const StoredTensor stored(message);
    const std::string label = text("tensor ", json_string(stored.name));
    const StoredType* const type = weight_type(stored.type);
    if (type == nullptr) {
      add(graph_.unsupported, text(label, " of type ", type_name(stored.type)));
      return {stored.name, {}};
    }
    try {
      return {stored.name, tensors_.read(stored, *type), stored.type};
    } catch (const Error& error) {
      fail(label, ": ", error.what());
    }
  }

  static Port read_port(std::string_view message) {
    Port port;
    std::string_view tensor_type;
    for (Fields fields(message); const auto field = fields.next();) {
      if (field == 1) port.name = fields.bytes();
      if (field != 2) continue;
      for (Fields type(fields.bytes()); const auto kind = type.next();) {
        if (kind == 1) tensor_type = type.bytes();
      }
    }
    for (Fields fields(tensor_type); const auto field = fields.next();) {
      if (field == 1) port.type = fields.integer();
      if (field == 2) port.shape = read_shape(fields.bytes());
    }
    return port;
  }

  static Shape read_shape(std::string_view message) {
    Shape shape;
    for (Fields fields(message); const auto field = fields.next();) {
      if (field != 1) continue;
      Index size = -1;
      for (Fields dimension(fields.bytes()); const auto kind = dimension.next();) {
        if (kind == 1) size = std::max<Index>(dimension.integer(), -1);
      }
      shape.push_back(size);
    }
    return shape;
  }

  TensorReader tensors_;
  Graph graph_;
  std::size_t entries_ = 0;
};

}  // namespace tinytensor::detail::onnx
