// onnx::load, and the model that it gives.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/nn/registry.hpp"
#include "tinytensor/onnx/fuse.hpp"
#include "tinytensor/onnx/program.hpp"
#include "tinytensor/onnx/reader.hpp"
#include "tinytensor/onnx/untie.hpp"

namespace tinytensor::onnx {

/// The tensors that `Model::run` was asked for.
class Results {
 public:
  /// The tensor of that name, in the narrow type that the file gives it, or as it was computed:
  /// in the model's own type, or as `std::int64_t` for integers of every width.
  template <Element U = float>
  [[nodiscard]] Variable<U> get(const std::string& name) const {
    const auto& [value, dtype] = find(name);
    if constexpr (detail::NarrowElement<U>) {
      if (dtype == detail::dtype_of<U>) {
        if (value.template holds<double>()) return cast<U>(value.template as<double>());
        return cast<U>(value.template as<detail::Widened<U>>());
      }
    }
    detail::check(value.template holds<U>(), "onnx: ", detail::json_string(name), " holds ", dtype,
                  ", not ", detail::dtype_of<U>);
    return value.template as<U>();
  }

  /// All their values, as `save_safetensors` takes them. Those of a narrow type in the file have
  /// that type, and the others share their elements.
  [[nodiscard]] StateDict state_dict() const {
    StateDict state;
    for (const auto& [name, result] : values_) {
      const detail::RawTensor wide =
          detail::converted(detail::node_of(result.value)->value, detail::widened(result.dtype));
      detail::StateDictAccess::put(state, name, detail::change_width(wide, result.dtype));
    }
    return state;
  }

 private:
  template <Floating T>
  friend class Model;

  [[nodiscard]] const detail::onnx::Result& find(const std::string& name) const {
    const auto found = values_.find(name);
    if (found != values_.end()) return found->second;
    detail::fail("onnx: ", detail::json_string(name), " is not among the names given to run()");
  }

  std::map<std::string, detail::onnx::Result> values_;
};

/// An ONNX graph as a module. Its weights are its parameters and buffers, under the file's names.
template <Floating T = float>
class Model : public nn::Module<T> {
  static_assert(!NarrowFloat<T>,
                "onnx::load computes in float or double; 16-bit weights keep their type in either");
  using Program = detail::onnx::Program<T>;

 public:
  /// A copy shares the weights. There is no move, so a model that is moved from stays whole.
  Model(const Model&) = default;
  /// Shares the other's graph and weights.
  Model& operator=(const Model&) = default;
  ~Model() override = default;

  /// The outputs, from Tensors and Variables of any types in the order of `input_names()`.
  std::vector<Variable<T>> operator()(const std::vector<AnyVariable>& inputs) const {
    const std::size_t count = program_->wiring.inputs.size();
    detail::check(inputs.size() == count, "onnx: the model takes ", count, " inputs, but ",
                  inputs.size(), " were given; input_names() lists them");
    const std::vector<std::string> names = output_names();
    std::vector<Variable<T>> outputs;
    for (const detail::onnx::Result& result : program_->run(inputs, names)) {
      const AnyVariable& output = result.value;
      detail::check(output.holds<T>(), "onnx: output ", detail::json_string(names[outputs.size()]),
                    " holds ", result.dtype, "; run() gives outputs of any type");
      outputs.push_back(output.as<T>());
    }
    return outputs;
  }

  /// The same, for inputs of one type in a vector.
  template <Operand X>
  std::vector<Variable<T>> operator()(const std::vector<X>& inputs) const {
    return (*this)(std::vector<AnyVariable>(inputs.begin(), inputs.end()));
  }

  /// The tensors of these names, or else the outputs, from `{{"name", input}, ...}`.
  /// Only the nodes that they need are run. An optional input that is left out has its default.
  [[nodiscard]] Results run(const std::vector<std::pair<std::string, AnyVariable>>& inputs,
                            std::vector<std::string> names = {}) const {
    std::vector<std::string> known = input_names();
    for (const auto& port : program_->wiring.optional_inputs) known.push_back(port.name);
    std::vector<AnyVariable> ordered(known.size());
    for (const auto& [name, value] : inputs) {
      const auto place = std::find(known.begin(), known.end(), name);
      detail::check(place != known.end(), "onnx: no input is named ", detail::json_string(name),
                    "; input_names() lists them");
      detail::check(!std::exchange(ordered[place - known.begin()], value).defined(), "onnx: input ",
                    detail::json_string(name), " is given twice");
    }
    if (names.empty()) names = output_names();
    const std::vector<detail::onnx::Result> values = program_->run(ordered, names);
    Results results;
    for (std::size_t i = 0; i < names.size(); ++i) results.values_[names[i]] = values[i];
    return results;
  }

  /// The inputs that must be given, in order.
  [[nodiscard]] std::vector<std::string> input_names() const {
    return names_of(program_->wiring.inputs);
  }
  /// The inputs that have a default in the file. `run` takes them by name.
  [[nodiscard]] std::vector<std::string> optional_input_names() const {
    return names_of(program_->wiring.optional_inputs);
  }
  /// The graph's outputs, in order.
  [[nodiscard]] std::vector<std::string> output_names() const {
    return names_of(program_->graph.outputs);
  }

  /// Every tensor that a node gives, in the order in which they are computed. Those inside the
  /// branches of an If are left out.
  [[nodiscard]] std::vector<std::string> tensor_names() const {
    std::vector<std::string> names = program_->graph.untied;
    for (const auto& step : program_->wiring.steps) {
      const detail::onnx::Operation& operation = program_->graph.operations[step.operation];
      for (const std::string& name : operation.outputs) {
        if (!name.empty() && !operation.in_branch) names.push_back(name);
      }
    }
    return names;
  }

 private:
  friend detail::Access;

  Model(detail::Access /*key*/, detail::onnx::Graph graph)
      : program_(std::make_shared<const Program>(std::move(graph))) {
    // Not register_parameter, since these names are whole paths, with dots.
    for (const AnyVariable& weight : program_->weights) {
      const detail::NodePtr& leaf = detail::node_of(weight);
      detail::state_of(*this).add_leaf(leaf->name, leaf, leaf->requires_grad());
      leaf->registration->widen = &detail::onnx::widen_weight<T>;
    }
    note_merged_weights();
  }

  /// A checkpoint may have one entry for weights that untie.hpp has since parted. These notes let
  /// the model and its optimizer load that entry into each of them.
  void note_merged_weights() const {
    const auto weight = [&](const std::string& name) -> const detail::NodePtr& {
      return detail::node_of(program_->weights[program_->wiring.slot_of(name)]);
    };
    const detail::onnx::Graph& graph = program_->graph;
    for (std::size_t i = 0; i < graph.untied.size(); ++i) {
      const detail::NodePtr& copy = weight(graph.untied[i]);
      const detail::NodePtr& source = weight(graph.untied_from[i]);
      copy->registration->split_from = source;
      source->registration->was_merged_with_buffer |=
          !copy->requires_grad() || !source->requires_grad();
    }
  }

  static std::vector<std::string> names_of(const std::vector<detail::onnx::Port>& ports) {
    std::vector<std::string> names;
    names.reserve(ports.size());
    for (const detail::onnx::Port& port : ports) names.push_back(port.name);
    return names;
  }

  std::shared_ptr<const Program> program_;
};

/// The options of `load`.
struct LoadOptions {
  /// The most bytes that the file's tensors may take, with its external data.
  std::uint64_t max_bytes = std::uint64_t{16} << 30U;
};

/// Reads and checks an ONNX file. Whatever floating-point types it names are computed in `T`.
template <Floating T = float>
Model<T> load(const std::filesystem::path& path, const LoadOptions& options = {}) {
  try {
    detail::onnx::Graph graph = detail::onnx::Reader::read(path, options.max_bytes);
    detail::onnx::check_support<T>(graph);
    detail::onnx::fuse_logarithms_of_sums(graph);
    detail::onnx::untie_equal_weights(graph, options.max_bytes);
    return detail::Access::wrap<Model<T>>(std::move(graph));
  } catch (const Error& error) {
    detail::fail("cannot load \"", path.native(), "\": ", error.what());
  }
}

}  // namespace tinytensor::onnx
