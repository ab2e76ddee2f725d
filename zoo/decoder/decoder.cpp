// The zoo's second part: lists a decoder's kernels, faulty and correct, or writes the test of one.
// build: optimized
#include "../command.hpp"
#include "graphs.hpp"

int main(int count, char** arguments) {
  using zoo::decoder::Graph;
  return zoo::serve({arguments + 1, arguments + count}, zoo::decoder::all_graphs(),
                    [](const Graph& graph, const std::string& path) {
                      tinytensor::generate_test(graph.loss(), {.path = path});
                    });
}
