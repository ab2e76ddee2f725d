// The zoo's first part: lists its graphs, faulty and correct, or writes the test of one.
#include <tuple>

#include "command.hpp"
#include "faults.hpp"
#include "models.hpp"

namespace zoo {
namespace {

struct Graph {
  std::string name;
  std::string model;
  Ops ops{};
  /// Empty for a graph whose step is not checked.
  std::string optimizer{};
  int steps = 0;
  float scale = 1;
  float offset = 0;
  /// For a faulty graph: the op, the phase and the cause, with tabs between them.
  std::string answer{};
};

std::string joined(std::initializer_list<std::string_view> parts, char separator) {
  std::string all;
  for (const std::string_view part : parts) (all += part) += separator;
  all.pop_back();
  return all;
}

Graph faulty(const Fault& fault) {
  const bool in_step = fault.phase == "optimizer";
  Graph graph{.name = joined({fault.op, fault.phase, fault.name}, '-'),
              .model = std::string(fault.model),
              .optimizer = std::string(in_step ? fault.op : "AdamW"),
              .steps = 2,
              .offset = fault.offset,
              .answer = joined({fault.op, fault.phase, fault.cause}, '\t')};
  Recipe& recipe = graph.ops.recipes[std::string(fault.op)];
  (fault.phase == "backward" ? recipe.backward : recipe.forward) = fault.flaw;
  return graph;
}

Ops all_own(const Recipe& recipe) {
  Ops ops;
  for (const Kernel& kernel : kernels) ops.recipes[kernel.name] = recipe;
  for (const char* name : {"SGD", "Adam", "AdamW"}) ops.recipes[name] = recipe;
  return ops;
}

/// The library's ops, and the hand-written ones in each order of summation.
std::vector<std::pair<std::string, Ops>> correct_ops() {
  return {{"library", {}},
          {"ascending", all_own({})},
          {"descending", all_own({.order = Order::descending})},
          {"lanes", all_own({.order = Order::lanes, .polynomial_exp = true})},
          {"pairwise", all_own({.order = Order::pairwise, .polynomial_exp = true})},
          {"compensated", all_own({.order = Order::compensated})}};
}

void add_correct_models(std::vector<Graph>& graphs) {
  const std::array<const char*, 3> optimizers{"SGD", "Adam", "AdamW"};
  const std::array<std::tuple<const char*, float, float>, 5> inputs{{{"plain", 1, 0},
                                                                     {"tiny", 1e-4F, 0},
                                                                     {"huge", 1e4F, 0},
                                                                     {"small", 1e-2F, 0},
                                                                     {"shifted", 1, 100}}};
  for (const char* model : {"mlp", "resnet", "transformer"}) {
    for (const auto& [style, ops] : correct_ops()) {
      for (const auto& [data, scale, offset] : inputs) {
        for (const int steps : {0, 60}) {
          // SGD diverges on large inputs, and a loss that is not a number cannot be checked.
          const bool large = scale > 1 || offset > 1;
          const char* optimizer = optimizers[large ? 1 + graphs.size() / 3 % 2 : graphs.size() % 3];
          graphs.push_back({joined({model, style, data, steps > 0 ? "trained" : "fresh"}, '-'),
                            model, ops, optimizer, steps, scale, offset});
        }
      }
    }
    for (const auto& [format, flaw, declared] :
         {std::tuple{"tf32", Flaw::tf32, tt::Precision::tf32},
          std::tuple{"half", Flaw::half, tt::Precision::half},
          std::tuple{"bfloat16", Flaw::bfloat16, tt::Precision::bfloat16}}) {
      const Recipe recipe{.forward = flaw, .backward = flaw, .declared = declared};
      const Ops ops{{{"own_linear", recipe}, {"own_conv", recipe}}};
      graphs.push_back({joined({model, format, "fresh"}, '-'), model, ops, "AdamW"});
      graphs.push_back({joined({model, format, "trained"}, '-'), model, ops, "AdamW", 60});
    }
  }
}

void add_long_sums(std::vector<Graph>& graphs) {
  // Equal terms are the hard case, as they all round the same way.
  for (const auto& [terms, scale, offset] :
       {std::tuple{"random", 1.0F, 0.0F}, {"equal", 0.0F, 0.1F}}) {
    for (const char* model : {"sum", "mean", "matmul"}) {
      graphs.push_back({joined({"million", model, terms}, '-'), model, {}, "", 0, scale, offset});
    }
    for (const auto& [style, ops] : correct_ops()) {
      graphs.push_back(
          {joined({"million-dot", style, terms}, '-'), "dot", ops, "", 0, scale, offset});
    }
  }
}

std::vector<Graph> all_graphs() {
  std::vector<Graph> graphs;
  for (const Fault& fault : faults()) graphs.push_back(faulty(fault));
  add_correct_models(graphs);
  add_long_sums(graphs);
  return graphs;
}

void write_test(const Graph& graph, const std::string& path) {
  Model model(graph.model, graph.scale, graph.offset);
  Variable loss = model.loss(graph.ops);
  if (graph.optimizer.empty()) {
    tt::generate_test(loss, {.path = path});
    return;
  }
  const Optimizer optimizer = graph.ops.optimizer(graph.optimizer, model.parameters());
  for (int step = 0; step < graph.steps; ++step) {
    model.loss({}).backward();  // the library's kernels train far faster
    optimizer->step();
    optimizer->zero_grad();
  }
  loss = model.loss(graph.ops);
  loss.backward();
  tt::generate_test(loss, *optimizer, {.path = path});
}

}  // namespace
}  // namespace zoo

int main(int count, char** arguments) {
  return zoo::serve({arguments + 1, arguments + count}, zoo::all_graphs(), zoo::write_test);
}
