// Checks that what the file stores as a constant would be the same for other inputs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/export/origins.hpp"

namespace tinytensor::detail::onnx::exporting {

class ConstantCheck {
 public:
  /// `ops` are those between the inputs and the outputs.
  ConstantCheck(const std::vector<NodePtr>& inputs, const std::vector<const Node*>& ops) {
    inputs_.reserve(inputs.size());
    for (const NodePtr& input : inputs) {
      inputs_.push_back(as_source(input->value));
      newest_input_ = std::max(newest_input_, inputs_.back().newest_ancestor);
    }
    for (const Node* const op : ops) {
      first_op_ = std::min(first_op_, op->serial);
      last_op_ = std::max(last_op_, op->serial);
    }
  }

  /// Throws if the leaf, which is no input, came from one or was drawn while the model ran.
  void require_constant(const Node& leaf, const Node& reader) const {
    if (leaf.value.numel() == 0) return;
    const Lineage lineage = as_source(leaf.value);
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      check(!lineage.descends_from(inputs_[i]), reader.op_name(),
            " reads a value that was computed from input ", i,
            " outside the graph, so the file would keep it for other inputs. Compute it from "
            "Variables, without value(), detach() or NoGradGuard",
            if_earlier);
    }
    check(lineage.newest_draw <= newest_input_ || leaf.registration || leaf.requires_grad(),
          reader.op_name(),
          " reads random numbers that were drawn after the inputs were made, and the file would "
          "always use this one draw. Call eval(), or make them an input. If they are meant to "
          "stay fixed, register them as a buffer, or draw them before the inputs");
  }

  /// Throws if a number from an input may have become an op's argument, a size or a condition.
  void require_no_reads() const {
    const auto& reads = recent_reads().reads;
    check(reads[recent_reads().oldest()].after < first_op_, "tensors were read as plain numbers ",
          "more than ", reads.size(), " times since the model began to run, too often to tell ",
          "whether the file would depend on it; save right after the run");
    for (const auto& [lineage, after] : reads) {
      for (std::size_t i = 0; i < inputs_.size() && after < last_op_; ++i) {
        check(!lineage.descends_from(inputs_[i]), "a value that depends on input ", i,
              " was read as plain numbers before the model had finished, so the file would keep "
              "them for other inputs. item(), at() and to_vector() do that, and so do ops whose "
              "sizes depend on values, such as one_hot without num_classes",
              if_earlier);
      }
    }
  }

 private:
  static constexpr std::string_view if_earlier =
      ". If that happened in training or in an earlier run, give the model a clone() of the input";

  std::vector<Lineage> inputs_;
  std::uint64_t newest_input_ = 0;
  /// Serials of nodes.
  std::uint64_t first_op_ = UINT64_MAX;
  std::uint64_t last_op_ = 0;
};

}  // namespace tinytensor::detail::onnx::exporting
