// The zoo's sweep part: faults that one call hides, and their correct twins (docs/zoo.md).
#include <string>
#include <vector>

#include "../command.hpp"
#include "kernels.hpp"

namespace {

struct Graph {
  std::string name;
  std::string answer;
  void (*sweep)(zoo::Fault, const zoo::Options&);
  zoo::Fault fault;
};

std::vector<Graph> all_graphs() {
#define ZOO_GRAPH(op, phase, name, text) \
  {#op "-" #name, #op "\t" #phase "\t" text, &zoo::op, zoo::Fault::name},
  const std::vector<Graph> faulty = {ZOO_SWEEP_FAULTS(ZOO_GRAPH)};
#undef ZOO_GRAPH
  std::vector<Graph> graphs;
  for (const Graph& graph : faulty) {
    if (graphs.empty() || graphs.back().sweep != graph.sweep) {
      const std::string op = graph.name.substr(0, graph.name.find('-'));
      graphs.push_back({op + "-correct", "", graph.sweep, zoo::Fault::none});
    }
    graphs.push_back(graph);
  }
  return graphs;
}

}  // namespace

int main(int argc, char** argv) {
  return zoo::serve({argv + 1, argv + argc}, all_graphs(),
                    [](const Graph& graph, const std::string& path) {
                      const double timeout = graph.fault == zoo::Fault::endless_loop ? 1 : 10;
                      graph.sweep(graph.fault, {.path = path, .timeout = timeout});
                    });
}
