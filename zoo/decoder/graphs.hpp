// The decoder's graphs: each is one kernel, faulty or correct, between a few built-in ops.
#pragma once

#include "attention.hpp"
#include "blocks.hpp"
#include "cache.hpp"
#include "correct.hpp"
#include "faults.hpp"
#include "gated.hpp"
#include "losses.hpp"
#include "norms.hpp"
#include "products.hpp"
#include "rotary.hpp"
#include "routing.hpp"
#include "softmax.hpp"

namespace zoo::decoder {

inline Kernel kernel_named(const std::string& name) {
  for (const auto family :
       {norm_kernels, rotary_kernels, softmax_kernels, attention_kernels, cache_kernels,
        gated_kernels, product_kernels, block_kernels, loss_kernels, routing_kernels}) {
    for (const Kernel& each : family()) {
      if (each.name == name) return each;
    }
  }
  throw std::invalid_argument("no kernel is named " + name);
}

struct Graph {
  std::string name;
  /// For a faulty graph: the op, the phase and the cause, with tabs between them.
  std::string answer;
  std::string op;
  Craft forward;
  Craft backward;

  [[nodiscard]] Variable loss() const {
    const Kernel kernel = kernel_named(op);
    const Batch batch{forward.exact ? forward.format : Precision::full, bool(kernel.backward)};
    Variable out = kernel.call(kernel.op(forward, backward), batch).named("out");
    const Variable residual = Variable(tt::randn(out.shape()), true).named("residual");
    // These weights are the gradient that reaches the kernel.
    return tt::sum((out + residual) * batch.constant(out.shape())).named("loss");
  }
};

inline std::string hyphenated(std::string words) {
  std::replace(words.begin(), words.end(), ' ', '-');
  return words;
}

inline std::vector<Graph> all_graphs() {
  std::vector<Graph> graphs;
  for (const Fault& fault : faults()) {
    const std::string format = fault.craft.substr(0, fault.craft.find(' '));
    Graph graph{text(fault.op, '-', fault.phase, '-', format, '-', fault.name),
                text(fault.op, '\t', fault.phase, '\t', fault.cause), fault.op, Craft(fault.craft),
                Craft(fault.craft)};
    (fault.phase == "backward" ? graph.backward : graph.forward).bug = fault.bug;
    graphs.push_back(graph);
  }
  for (const auto& [op, crafts] : correct_kernels()) {
    for (const std::string& words : crafts) {
      graphs.push_back({op + "-correct-" + hyphenated(words), "", op, Craft(words), Craft(words)});
    }
  }
  return graphs;
}

}  // namespace zoo::decoder
