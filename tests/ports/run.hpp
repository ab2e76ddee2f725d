// The file in which a port tells tests/python/test_ports.py what it trained on, and what came out.
#pragma once

#include <string>
#include <tinytensor.hpp>

namespace tt = tinytensor;
namespace nn = tt::nn;

/// The twin starts from the same state and gets the same data, and must find the same results.
class Run {
 public:
  explicit Run(const nn::ModuleBase& model) { file_.update(model.state_dict().clone(), "first."); }

  /// Keeps a tensor as the twin's `data[name]`, and returns it.
  template <class T>
  tt::Tensor<T> data(const std::string& name, const tt::Tensor<T>& tensor) {
    file_.set("data." + name, tensor.clone());
    return tensor;
  }

  /// Saves the run. `results` has the names of the dictionary that the twin's `train` returns.
  void finish(const tt::StateDict& results) {
    file_.update(results, "result.");
    tt::save_safetensors("run.safetensors", file_);
  }

 private:
  tt::StateDict file_;
};
