// How an optimizer's step and custom ops take part in a test.
#pragma once

#include <atomic>
#include <string_view>

#include "tinytensor/codegen/script.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/record/record_file.hpp"

namespace tinytensor::detail::codegen {

using record::JsonList;
using record::RecordFile;

/// A part of a test that only some programs have. `generate_test` knows it only through this class,
/// so the other programs do not compile it. The functions are called in this order.
class TestPart : public Counted {
 public:
  /// Adds nodes to record that the loss, which is the first root, may not depend on.
  virtual void add_roots(List<NodePtr>& roots) = 0;
  /// Adds its tensors and fields to the record, which has the graph's values and gradients by now.
  virtual void store(Recording& recording, RecordFile& record) = 0;
  /// Adds lines to the end of the script.
  virtual void write_lines(const Recording& /*recording*/, StepWriter& /*script*/) const {}
};

/// Makes the custom ops' part of the test of `root` at `stem`. Null until a `CustomOp` is called.
using MakeCustomOpPart = Shared<TestPart> (*)(const NodePtr& root, std::string_view stem,
                                              bool probes);
TINYTENSOR_EXPORT inline constinit std::atomic<MakeCustomOpPart> make_custom_op_part = nullptr;

}  // namespace tinytensor::detail::codegen
