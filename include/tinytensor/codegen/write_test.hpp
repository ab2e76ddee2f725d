// Records a graph, and writes the files of its test.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/codegen/checker_copy.hpp"
#include "tinytensor/codegen/picture.hpp"
#include "tinytensor/codegen/test_part.hpp"
#include "tinytensor/core/autocast_mode.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/record/probes.hpp"
#include "tinytensor/record/values.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor::detail::codegen {

/// Puts the default generator back, since a user's kernel may draw from it on a probe.
class GeneratorGuard {
 public:
  GeneratorGuard() = default;
  GeneratorGuard(const GeneratorGuard&) = delete;
  GeneratorGuard& operator=(const GeneratorGuard&) = delete;
  ~GeneratorGuard() {
    if (default_generator().offset() != before_.offset()) default_generator() = before_;
  }

 private:
  Generator before_ = default_generator();
};

/// The files of one test. None replaces an earlier one until all have been written.
struct TestFiles {
  AtomicFile script, record, picture;

  TINYTENSOR_COLD explicit TestFiles(std::string_view stem)
      : script(text(stem, ".py")),
        record(text(stem, ".safetensors")),
        picture(text(stem, ".dot")) {}

  TINYTENSOR_COLD void commit(std::string_view stem) {
    for (AtomicFile* file : {&record, &picture, &script}) file->finish();
    write_checker(stem.substr(0, stem.rfind('/') + 1));
    for (AtomicFile* file : {&record, &picture, &script}) file->commit();
  }
};

/// `stem` is the script's path without its ".py". `optimizer` may be empty.
TINYTENSOR_COLD inline void write_test(const NodePtr& root, const TestPart& optimizer, bool probes,
                                       std::string_view stem) {
  check(root != nullptr, "generate_test: the Variable is undefined");
  const GeneratorGuard generator;
  const AutocastModeGuard no_autocast(false);
  const MakeCustomOpPart make = make_custom_op_part;
  const TestPart custom_ops = make != nullptr ? make(root, stem, probes) : TestPart{};
  check(
      !root->is_leaf(), "generate_test: ", root->label(),
      " is the result of no op, so there is nothing to check; was it computed under a "
      "NoGradGuard, or from plain Tensors or detached values? Variable(x.value()) starts a graph");
  List<NodePtr> roots;
  roots.push_back(root);
  if (optimizer.object) optimizer.add_roots(*optimizer.object, roots);
  if (custom_ops.object) custom_ops.add_roots(*custom_ops.object, roots);
  Recording recording(roots);
  name_nodes(recording);

  TestFiles files(stem);
  RecordFile file(recording, files.record);
  record::add_values(recording, file, probes);
  record::Noise noise;
  if (root->requires_grad()) {
    // A root of many elements gets a random gradient: a softmax would turn all ones into zeros.
    using Kind = record::Noise::Kind;
    const Shape& shape = root->value.shape;
    file.add_gradients(root, noise.like(*root, shape, shape.numel() == 1 ? Kind::ones : Kind::any));
  }
  if (probes) record::Prober(recording, file, noise).probe_all();
  if (custom_ops.object) custom_ops.store(*custom_ops.object, recording, file);
  if (optimizer.object) optimizer.store(*optimizer.object, recording, file);

  StepWriter step(recording);
  if (custom_ops.object) custom_ops.write_lines(*custom_ops.object, recording, step);
  if (optimizer.object) optimizer.write_lines(*optimizer.object, recording, step);
  files.script.write(script_text(file.finish(step.body()), step.body()));
  files.picture.write(picture_text(recording));
  files.commit(stem);
}

}  // namespace tinytensor::detail::codegen
