// The command line through which run.py speaks to each of the zoo's programs.
#pragma once

#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <tinytensor.hpp>
#include <vector>

namespace zoo {

/// `list` prints each graph's `name`, a tab and its `answer`. `write NAME SEED FOLDER` seeds the
/// generator, and calls `write_test(graph, path)`.
template <class Graph, class Write>
int serve(const std::vector<std::string>& arguments, const std::vector<Graph>& graphs,
          const Write& write_test) try {
  tinytensor::set_num_threads(1);
  if (arguments.size() == 1 && arguments[0] == "list") {
    for (const Graph& graph : graphs) std::cout << graph.name << '\t' << graph.answer << '\n';
    return 0;
  }
  if (arguments.size() != 4 || arguments[0] != "write") {
    std::cerr << "usage: list | write NAME SEED FOLDER\n";
    return 2;
  }
  for (const Graph& graph : graphs) {
    if (graph.name != arguments[1]) continue;
    std::uint64_t seed = std::stoull(arguments[2]);
    for (const char letter : graph.name) seed = seed * 131 + static_cast<unsigned char>(letter);
    tinytensor::manual_seed(seed);
    write_test(graph, arguments[3] + "/" + graph.name + ".py");
    return 0;
  }
  std::cerr << "zoo: no graph is named " << arguments[1] << '\n';
  return 2;
} catch (const std::exception& error) {
  std::cerr << "zoo: " << error.what() << '\n';
  return 2;
}

}  // namespace zoo
