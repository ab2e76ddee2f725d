// Saves one op that is given only as a PyTorch expression, so that PyTorch can judge its export.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <tinytensor/io/safetensors.hpp>
#include <tinytensor/onnx/save.hpp>
#include <vector>

/// The folder holds spelling.txt, and tensors.safetensors with "output" and the operands "x0", "x1"
/// and so on. It gets model.onnx.
inline void save_spelled_op(const std::filesystem::path& folder) {
  namespace detail = tinytensor::detail;
  struct Spelled : detail::Node {
    using Node::Node;
    [[nodiscard]] std::string torch() const override { return spelling; }
    std::string spelling;
  };
  const tinytensor::StateDict file = tinytensor::load_safetensors(folder / "tensors.safetensors");
  auto* const op = new Spelled(detail::StateDictAccess::find(file, "output"),
                               tinytensor::OpType::fused_gradient);
  const std::vector outputs{detail::NodePtr(op)};
  std::getline(std::ifstream(folder / "spelling.txt"), op->spelling);
  std::vector<detail::NodePtr> inputs;
  for (std::string name = "x0"; file.contains(name); name = detail::text('x', inputs.size())) {
    inputs.push_back(detail::make_leaf(detail::StateDictAccess::find(file, name)));
    inputs.back()->name = name;
    op->link(*inputs.back());
  }
  detail::onnx::exporting::Exporter(outputs, inputs).save(folder / "model.onnx");
}
