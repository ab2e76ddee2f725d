// generate_test: writes a graph as a script with which PyTorch checks every value and gradient.
#pragma once

#include <cstddef>
#include <exception>
#include <filesystem>
#include <string>
#include <string_view>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/codegen/checker_copy.hpp"
#include "tinytensor/codegen/optimizer_steps.hpp"
#include "tinytensor/codegen/outside_nodes.hpp"
#include "tinytensor/codegen/own_files.hpp"
#include "tinytensor/codegen/picture.hpp"
#include "tinytensor/codegen/probes.hpp"
#include "tinytensor/codegen/record_file.hpp"
#include "tinytensor/codegen/script.hpp"

namespace tinytensor {

/// The options of `generate_test`.
struct GenerateTestOptions {
  /// The script. Its record (`.safetensors`), its picture (`.dot`) and the checker go beside it.
  /// If a file of one of these names is not from an earlier call, `generate_test` throws.
  std::filesystem::path path = "generated/test.py";
  /// Whether to run each distinct op on random inputs too, which finds what one batch hides.
  bool probes = true;
};

namespace detail::codegen {

/// Added to every script's stem, so that the ranks of a job do not overwrite each other's files.
TINYTENSOR_EXPORT inline constinit const char* stem_suffix = "";

/// A user's kernel may draw random numbers when it is run again.
class GeneratorKeeper {
 public:
  GeneratorKeeper() = default;
  GeneratorKeeper(const GeneratorKeeper&) = delete;
  GeneratorKeeper& operator=(const GeneratorKeeper&) = delete;
  ~GeneratorKeeper() {
    if (default_generator().offset() != before_.offset()) default_generator() = before_;
  }

 private:
  Generator before_ = default_generator();
};

/// The files of one test, which take their places together.
struct TestFiles {
  AtomicFile script, record, picture;
  std::string folder;

  /// `stem` is the script's path without its ".py".
  TINYTENSOR_COLD explicit TestFiles(std::string_view stem)
      : script(text(stem, ".py")),
        record(text(stem, ".safetensors")),
        picture(text(stem, ".dot")),
        folder(stem.substr(0, stem.rfind('/') + 1)) {}

  TINYTENSOR_COLD void commit() {
    for (AtomicFile* file : {&record, &picture, &script}) file->finish();
    write_checker(folder);
    for (AtomicFile* file : {&record, &picture, &script}) file->commit();
  }
};

TINYTENSOR_COLD inline void generate(const NodePtr& root, OptimizerPart* optimizer, bool probes,
                                     std::string_view stem) {
  check(root != nullptr, "generate_test: the Variable is undefined");
  const GeneratorKeeper keeper;
  OutsideNodes outside(root, stem);
  check(
      !root->is_leaf(), "generate_test: ", root->label(),
      " is the result of no op, so there is nothing to check; was it computed under a "
      "NoGradGuard, or from plain Tensors or detached values? Variable(x.value()) starts a graph");
  List<NodePtr> roots(1);
  roots[0] = root;
  if (optimizer != nullptr) optimizer->add_parameters(roots);
  outside.add_to(roots);
  Recording recording(roots);
  outside.attach(recording);
  name_nodes(recording);
  TestFiles files(stem);
  RecordFile record(recording, files.record);
  Noise noise;
  if (root->requires_grad()) {
    // With a gradient of all ones, a softmax would pass none on.
    const auto kind = root->value.numel() == 1 ? Noise::Kind::ones : Noise::Kind::any;
    record.add_gradients(root, noise.like(root->value, root->value.shape, kind));
  }
  if (probes) Prober(recording, record, noise).probe_all();
  if (optimizer != nullptr) optimizer->store(recording, record);
  StepWriter step(recording);
  if (optimizer != nullptr) optimizer->write_lines(recording, step);
  files.script.write(script_text(record.finish(step.body()), step.body()));
  files.picture.write(picture_text(recording));
  files.commit();
}

/// Calls `write` with the path's stem, if only our own files lie there. An earlier script is put
/// out of use first, so that it cannot pass for this run's if `write` throws or the program dies.
template <class Write>
void replace_test(std::string_view path, const Write& write) {
  check(path.ends_with(".py") && path != ".py" && !path.ends_with("/.py"),
        "generate_test: the path \"", path, R"(" must end in ".py")");
  const std::string stem = text(path.substr(0, path.size() - 3), stem_suffix);
  retire_script(stem, "the program ended while it ran");
  try {
    require_own_files(stem);
    write(stem);
  } catch (const std::exception& error) {
    retire_script(stem, error.what());
    throw;
  }
}

}  // namespace detail::codegen

/// Writes a Python script that checks every value and gradient of `loss`'s graph against PyTorch.
/// Call it before or after `backward()`, but before the weights change. It changes nothing.
template <Element T>
void generate_test(const Variable<T>& loss, const GenerateTestOptions& options = {}) {
  detail::codegen::replace_test(options.path.native(), [&](std::string_view stem) {
    detail::codegen::generate(detail::node_of(loss), nullptr, options.probes, stem);
  });
}

/// Also checks the step that `optimizer` is about to take, so call it after `backward()`.
template <Element T>
void generate_test(const Variable<T>& loss, const optim::OptimizerBase& optimizer,
                   const GenerateTestOptions& options = {}) {
  detail::codegen::replace_test(options.path.native(), [&](std::string_view stem) {
    detail::codegen::OptimizerSteps steps(optimizer, options.probes);
    detail::codegen::generate(detail::node_of(loss), &steps, options.probes, stem);
  });
}

}  // namespace tinytensor
