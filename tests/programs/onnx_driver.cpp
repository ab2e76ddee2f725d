// Loads and runs ONNX files for the tests and the benchmark. It is one program because each use of
// onnx::load compiles every operator.
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iostream>
#include <string>
#include <tinytensor/backend/cpu/isa.hpp>
#include <tinytensor/onnx.hpp>
#include <utility>
#include <vector>

namespace tt = tinytensor;

namespace {

using Path = std::filesystem::path;
using Inputs = std::vector<std::pair<std::string, tt::AnyVariable>>;

/// With `narrow`, those of a narrow type keep it.
template <class Real = float>
Inputs read_inputs(const Path& folder, bool narrow = false) {
  const tt::StateDict file = tt::load_safetensors(folder / "inputs.safetensors");
  Inputs inputs;
  for (const std::string& name : file.names()) {
    const tt::detail::RawTensor& stored = tt::detail::StateDictAccess::find(file, name);
    if (narrow && is_narrow(stored.dtype)) {
      inputs.emplace_back(name, tt::detail::any_leaf(stored));
    } else if (file.dtype(name).find("int") != std::string::npos) {
      inputs.emplace_back(name, file.get<std::int64_t>(name));
    } else if (file.dtype(name) == "bool") {
      inputs.emplace_back(name, file.get<bool>(name));
    } else {
      inputs.emplace_back(name, file.get<Real>(name));
    }
  }
  return inputs;
}

/// Prints one line: the error's message as a JSON string, or null.
void report(const std::function<void()>& attempt) {
  try {
    attempt();
    std::cout << "null" << std::endl;
  } catch (const tt::Error& error) {
    std::cout << tt::detail::json_string(error.what()) << std::endl;
  }
}

template <class Real>
void run_each(const std::vector<std::string>& folders, bool every_tensor) {
  const tt::NoGradGuard guard;
  for (const Path folder : folders) {
    report([&] {
      const auto model = tt::onnx::load<Real>(folder / "model.onnx");
      const auto names = every_tensor ? model.tensor_names() : model.output_names();
      tt::save_safetensors(folder / "outputs.safetensors",
                           model.run(read_inputs<Real>(folder, !every_tensor), names).state_dict());
    });
  }
}

/// One step of SGD on the first output's mean square, with its script, gradients and new weights.
void fine_tune(const Path& folder) {
  const auto model = tt::onnx::load(folder / "model.onnx");
  const auto output = model.run(read_inputs(folder)).get(model.output_names()[0]);
  const auto loss = tt::mean(output * output);
  loss.backward();
  tt::optim::SGD<float> optimizer(model.parameters(), {.lr = 0.5});
  tt::generate_test(loss, optimizer, {.path = folder / "step.py", .probes = false});
  tt::StateDict gradients;
  for (const auto& [name, parameter] : model.named_parameters()) {
    gradients.set(name, parameter.grad());
  }
  tt::save_safetensors(folder / "gradients.safetensors", gradients);
  optimizer.step();
  tt::save_safetensors(folder / "tuned.safetensors", model.state_dict());
}

/// Loads checkpoint.safetensors, and saves what the model and its optimizer then hold.
void resume(const Path& folder) {
  auto model = tt::onnx::load(folder / "model.onnx");
  tt::optim::Adam<float> optimizer(model.parameters());
  tt::load_checkpoint(folder / "checkpoint.safetensors", model, optimizer);
  tt::StateDict held = model.state_dict();
  const tt::StateDict state = optimizer.state_dict();
  int place = 0;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const std::string key = "state." + std::to_string(place++) + ".exp_avg";
    if (state.contains(key)) held.set(name + ".mean", state.get<float>(key));
  }
  tt::save_safetensors(folder / "resumed.safetensors", held);
}

/// Right and wrong calls of the model that test_onnx_loading.py describes.
void try_calls(const Path& folder) {
  const Path file = folder / "model.onnx";
  const auto model = tt::onnx::load(file);
  const tt::Variable<float> x(tt::Tensor<float>({2, 2}, {1, -2, 3, -4}), true);
  const tt::Tensor<std::int64_t> rows({1}, {1});
  const std::vector<tt::Variable<float>> outputs = model({x, rows});
  tt::sum(outputs[0]).backward();
  const tt::onnx::Results early = model.run({{"x", x}}, {"same", "positive", "shape"});
  tt::save_safetensors(folder / "outputs.safetensors",
                       {{outputs[0].name(), outputs[0].value()},
                        {"gradient of x" + x.name(), x.grad()},
                        {"positive", early.get("positive").value()},
                        {"shape", early.get<std::int64_t>("shape").value()}});
  report([&] { model({x}); });
  report([&] { model(std::vector{x, x}); });
  report([&] { model({tt::zeros({2, 3}), rows}); });
  report([&] { model({tt::Tensor<float>(), rows}); });
  report([&] { model({x, rows + 1}); });
  report([&] { (void)model.run({{"x", x}}); });
  report([&] { (void)model.run({{"z", x}}); });
  report([&] { (void)model.run({{"x", x}, {"x", x}}); });
  report([&] { (void)model.run({{"x", x}}, {"nothing"}); });
  report([&] { (void)early.get("shape"); });
  report([&] { (void)early.get("y"); });
  report([&] { tt::onnx::load(file, {.max_bytes = 7}); });
}

/// Saves the weights of the narrow model of test_onnx_types.py after each thing that may widen
/// them.
void try_narrow(const Path& folder) {
  const auto save = [&](const std::string& name, const tt::StateDict& state) {
    tt::save_safetensors(folder / (name + ".safetensors"), state);
  };
  const auto model = tt::onnx::load(folder / "model.onnx");
  {
    const tt::NoGradGuard guard;
    const tt::onnx::Results results = model.run(read_inputs(folder, true));
    save("results", {{"half", results.get<tt::half>("y").value()},
                     {"float", results.get("y").value()},
                     {"uint8", results.get<std::uint8_t>("bytes").value()},
                     {"int64", results.get<std::int64_t>("bytes").value()}});
    report([&] { (void)results.get<tt::bfloat16>("y"); });
    report([&] { (void)model.run({{"image", tt::zeros<std::int8_t>({3})}}, {"bytes"}); });
  }
  model.load_state_dict(model.state_dict().clone());
  save("after_running", model.state_dict());
  (void)model.parameters();
  save("after_parameters", model.state_dict());
  model.load_state_dict(tt::load_safetensors(folder / "wide.safetensors"));
  save("after_loading", model.state_dict());
}

/// Saves the outputs, and prints as JSON how often each op ran.
void count_ops(const Path& folder) {
  const tt::NoGradGuard guard;
  const auto model = tt::onnx::load(folder / "model.onnx");
  const Inputs inputs = read_inputs(folder);
  const tt::Profiler profiler;
  (void)model.run(inputs);
  const char* separator = "{";
  for (const tt::ProfileRow& row : profiler.rows()) {
    std::cout << std::exchange(separator, ", ") << '"' << row.op << "\": " << row.calls;
  }
  std::cout << "}\n";
  // A run must leave its inputs as they were, so a second gives the same.
  tt::save_safetensors(folder / "outputs.safetensors", model.run(inputs).state_dict());
}

/// Changes the weights in several ways. After each, it saves them with the output of inference.
void change_weights(const Path& folder) {
  const auto model = tt::onnx::load(folder / "model.onnx");
  const Inputs inputs = read_inputs(folder);
  const std::string output = model.output_names()[0];
  const auto infer = [&](const std::string& moment) {
    const tt::NoGradGuard guard;
    tt::StateDict saved = model.state_dict();
    saved.set(output, model.run(inputs).get(output).value());
    tt::save_safetensors(folder / (moment + ".safetensors"), saved);
  };
  // A packed copy keeps a hold on its weight.
  const tt::Tensor<float> first = model.parameters()[0].value();
  const auto holders = [&] { return tt::detail::raw(first).storage.use_count(); };
  const long unpacked = holders();
  infer("loaded");
  std::cout << "packed " << holders() - unpacked << '\n';

  tt::mean(model.run(inputs).get(output)).backward();
  std::cout << "training " << holders() - unpacked << '\n';
  infer("stepped");
  tt::optim::SGD<float>(model.parameters(), {.lr = 0.5}).step();
  infer("stepped");
  model.load_state_dict(tt::load_safetensors(folder / "other.safetensors"));
  infer("replaced");
  std::vector<float*> kept;
  for (const auto& parameter : model.parameters()) kept.push_back(parameter.value().mutable_data());
  infer("written");
  for (float* element : kept) *element += 1;
  infer("written");
  tt::detail::active_isa() = tt::detail::Isa::portable;
  infer("portable");
}

/// For each number on standard input, runs the model that often and prints the seconds taken.
void serve(const Path& folder, int threads) {
  tt::set_num_threads(threads);
  const tt::NoGradGuard guard;
  const auto model = tt::onnx::load(folder / "model.onnx");
  const Inputs inputs = read_inputs(folder);
  tt::save_safetensors(folder / "outputs.safetensors", model.run(inputs).state_dict());
  for (int runs = 0; std::cin >> runs;) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) (void)model.run(inputs);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::cout << seconds.count() << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string command = argc > 1 ? argv[1] : "";
  const std::vector<std::string> folders(argv + std::min(argc, 2), argv + argc);
  if (command == "operators") {
    for (const auto& row : tt::detail::onnx::operators<float>()) std::cout << row.name << '\n';
  } else if (command == "outputs" || command == "tensors") {
    run_each<float>(folders, command == "tensors");
#ifndef ONNX_DRIVER_FLOAT_ONLY
  } else if (command == "doubles") {
    run_each<double>(folders, false);
#endif
  } else if (command == "tune") {
    for (const Path folder : folders) fine_tune(folder);
  } else if (command == "resume" && argc == 3) {
    resume(argv[2]);
  } else if (command == "calls" && argc == 3) {
    try_calls(argv[2]);
  } else if (command == "narrow" && argc == 3) {
    try_narrow(argv[2]);
  } else if (command == "ops" && argc == 3) {
    count_ops(argv[2]);
  } else if (command == "changes" && argc == 3) {
    change_weights(argv[2]);
  } else if (command == "serve" && argc == 4) {
    serve(argv[2], std::stoi(argv[3]));
  } else {
    std::cerr
        << "usage: onnx_driver operators | {outputs,doubles,tensors,tune} FOLDER... |\n"
           "                   {calls,changes,narrow,ops,resume} FOLDER | serve FOLDER THREADS\n"
           "A folder holds model.onnx and inputs.safetensors.\n";
    return 2;
  }
}
