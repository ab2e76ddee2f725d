// Writes an ONNX file, node by node. The field numbers are those of onnx.proto.
#pragma once

#include <cstddef>
#include <filesystem>
#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tinytensor/io/atomic_file.hpp"
#include "tinytensor/onnx/element_types.hpp"
#include "tinytensor/onnx/graph.hpp"

namespace tinytensor::detail::onnx::exporting {

inline constexpr Index written_opset = 20;
/// The version of the file format that came with that opset.
inline constexpr Index written_format = 9;

/// ONNX's number for an element type.
inline Index type_number(DType dtype) {
  for (Index number = 0; number < static_cast<Index>(element_types.size()); ++number) {
    if (element_type(number).stored == info_of(dtype).safetensors_name) return number;
  }
  fail("it cannot hold ", dtype);
}

class Writer {
 public:
  /// `wanted`, with a number after it if another tensor has that name.
  std::string new_name(const std::string& wanted) {
    std::string name = wanted;
    for (int i = 1; !names_.insert(name).second; ++i) name = text(wanted, '_', i);
    return name;
  }

  /// A name for a tensor that has none, from the operator that gives it.
  std::string numbered_name(std::string_view type) {
    return new_name(text('/', type, '_', count_++));
  }

  void add_input(const std::string& name, const RawTensor& like) { add_port(11, name, like); }
  void add_output(const std::string& name, const RawTensor& like) { add_port(12, name, like); }

  void add_initializer(const std::string& name, const RawTensor& value) {
    require_room(value.byte_count());
    const RawTensor dense = on_host(value);
    Message graph(graph_);
    Message tensor(graph, 5);
    for (const Index size : dense.shape) tensor.add_int64(1, size);
    tensor.add_int64(2, type_number(dense.dtype));
    tensor.add_string(8, name);
    if (dense.numel() > 0) {
      tensor.add_bytes(9, static_cast<const char*>(dense.data()), dense.byte_count());
    }
  }

  void add_node(const Operation& operation) {
    Message graph(graph_);
    Message node(graph, 1);
    for (const std::string& name : operation.inputs) node.add_string(1, name);
    for (const std::string& name : operation.outputs) node.add_string(2, name);
    node.add_string(3, operation.outputs[0]);
    node.add_string(4, operation.type);
    for (const Attribute& attribute : operation.attributes) add_attribute(node, attribute);
  }

  void save(const std::filesystem::path& path) {
    Message(graph_).add_string(2, "tinytensor");
    std::string head;
    {
      Message model(head);
      model.add_int64(1, written_format);
      model.add_string(2, "tinytensor");
      Message(model, 8).add_int64(2, written_opset);
    }
    // The graph is field 7. Its tag and length are written here, to save copying all the weights.
    head += static_cast<char>(7U << 3U | 2U);
    protozero::add_varint_to_buffer(&head, graph_.size());
    require_room(head.size());
    AtomicFile file(path);
    file.write(head);
    file.write(graph_);
    file.sync();
    file.commit();
  }

 private:
  using Message = protozero::pbf_writer;

  void require_room(std::size_t bytes) const {
    check(graph_.size() + bytes <= max_file_bytes, "the model passes ONNX's limit of ",
          max_file_bytes, " bytes for one file");
  }

  void add_port(protozero::pbf_tag_type field, const std::string& name, const RawTensor& like) {
    std::string shape;
    for (const Index size : like.shape) {
      Message dimensions(shape);
      Message(dimensions, 1).add_int64(1, size);
    }
    Message graph(graph_);
    Message port(graph, field);
    port.add_string(1, name);
    Message type(port, 2);
    Message tensor(type, 1);
    tensor.add_int64(1, type_number(like.dtype));
    // A nested Message would vanish if it were empty, and a scalar's shape must be there.
    tensor.add_message(2, shape);
  }

  static void add_attribute(Message& node, const Attribute& attribute) {
    Message out(node, 5);
    out.add_string(1, attribute.name);
    if (const auto* real = std::get_if<double>(&attribute.value)) {
      out.add_float(2, static_cast<float>(*real));
      out.add_int64(20, 1);
    } else if (const auto* integer = std::get_if<Index>(&attribute.value)) {
      out.add_int64(3, *integer);
      out.add_int64(20, 2);
    } else if (const auto* word = std::get_if<std::string>(&attribute.value)) {
      out.add_string(4, *word);
      out.add_int64(20, 3);
    } else {
      for (const Index one : std::get<std::vector<Index>>(attribute.value)) out.add_int64(8, one);
      out.add_int64(20, 7);
    }
  }

  std::string graph_;
  std::set<std::string> names_;
  std::size_t count_ = 0;
};

}  // namespace tinytensor::detail::onnx::exporting
