// Reads an ONNX file into a Graph. The field numbers are those of onnx.proto.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/onnx/tensor_reader.hpp"

namespace tinytensor::detail::onnx {

/// It never enters a nested graph or type, so no file can make it recurse.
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
      if (field == 7) read_graph(fields.bytes());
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

  void read_graph(std::string_view message) {
    for (Fields fields(message); const auto field = fields.next();) {
      if (field == 1) add(graph_.operations, read_operation(fields.bytes()));
      if (field == 5) add(graph_.initializers, read_tensor(fields.bytes()));
      if (field == 11) add(graph_.inputs, read_port(fields.bytes()));
      if (field == 12) add(graph_.outputs, read_port(fields.bytes()));
      if (field == 15) add(graph_.unsupported, "a sparse initializer");
    }
  }

  Operation read_operation(std::string_view message) {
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
    return operation;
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
    for (Fields fields(message); const auto field = fields.next();) {
      if (field == 1) attribute.name = fields.bytes();
      if (field == 2) real = fields.single();
      if (field == 3) integer = fields.integer();
      if (field == 4) word = fields.bytes();
      if (field == 5) tensor = fields.bytes();
      if (field == 7) fields.add_singles(reals);
      if (field == 8) fields.add_integers(integers);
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
    return attribute;
  }

  Initializer read_tensor(std::string_view message) {
    const StoredTensor stored(message);
    const std::string label = text("tensor ", json_string(stored.name));
    const StoredType* const type = stored_type(stored.type);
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
