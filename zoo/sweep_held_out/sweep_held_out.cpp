// The sweep's held-out part: each fault, when it shows, and the correct twins (docs/zoo.md).
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "../command.hpp"
#include "inference.hpp"
#include "training.hpp"

namespace sweep_held_out {
namespace {

struct Graph {
  std::string name;
  std::string answer;
  std::function<void(const std::string& path)> sweep;
};

template <class Fault>
struct Planted {
  Fault fault;
  std::string name, phase, when;
};

/// Adds a kernel's correct twin and its faults.
template <class Op, class Fault, class Maker>
void add(std::vector<Graph>& graphs, Op (*make)(Fault), Maker inputs,
         std::initializer_list<Planted<Fault>> faults) {
  const auto sweep = [=](Fault fault) {
    return [=](const std::string& path) {
      tt::generate_kernel_test(make(fault), inputs, {.path = path});
    };
  };
  const std::string op = make(Fault::none).name;
  graphs.push_back({op + "-correct", "", sweep(Fault::none)});
  for (const auto& [fault, name, phase, when] : faults) {
    graphs.push_back({(op + "-").append(name), (op + "\t").append(phase).append("\t").append(when),
                      sweep(fault)});
  }
}

std::vector<Graph> all_graphs() {
  std::vector<Graph> graphs;
  add(graphs, q8_product::op, q8_product::inputs,
      {{q8_product::Fault::odd_share, "odd_share", "forward",
        "unwritten when n is even and a worker's share is odd"},
       {q8_product::Fault::single_row_tail, "single_row_tail", "forward",
        "short when m is 1 and k % 128 is 64 or 96"}});
  add(graphs, ring_append::op, ring_append::inputs,
      {{ring_append::Fault::no_wrap, "no_wrap", "forward",
        "past the head's end when at + tokens > capacity"},
       {ring_append::Fault::head_boundary, "head_boundary", "state",
        "in the wrong head when heads > 1 and tokens is no multiple of 8"}});
  add(graphs, decode_attention::op, decode_attention::inputs,
      {{decode_attention::Fault::empty_split, "empty_split", "forward",
        "NaN when length is 1, 2, 3, 5, 6 or 9"},
       {decode_attention::Fault::stale_rows, "stale_rows", "forward",
        "NaN when length is no multiple of 4 and the unused values are not finite"}});
  add(graphs, sum_of_squares::op, sum_of_squares::inputs,
      {{sum_of_squares::Fault::tail_ignores_head, "tail_ignores_head", "forward",
        "wrong when the input is not at a multiple of 16 bytes"}});
  add(graphs, greedy_token::op, greedy_token::inputs,
      {{greedy_token::Fault::short_index, "short_index", "forward",
        "negative when the largest logit lies at 32768 or later"}});
  add(graphs, add_norm::op, add_norm::inputs,
      {{add_norm::Fault::pair_store, "pair_store", "forward",
        "a write past the second result when width is odd"},
       {add_norm::Fault::lost_chunk, "lost_chunk", "backward",
        "short when batch * time is over 256 and no multiple of 64"}});
  add(graphs, swiglu::op, swiglu::inputs,
      {{swiglu::Fault::shared_stride, "shared_stride", "forward",
        "wrong when rows > 1 and the inputs' strides differ"},
       {swiglu::Fault::dense_backward, "dense_backward", "backward",
        "wrong when rows > 1 and an input is not contiguous"}});
  add(graphs, lookup::op, lookup::inputs,
      {{lookup::Fault::unused_rows, "unused_rows", "backward",
        "unwritten when a row of the table is not looked up"},
       {lookup::Fault::shared_rows, "shared_rows", "backward", "a race when tokens >= 512"}});
  add(graphs, causal_conv::op, causal_conv::inputs,
      {{causal_conv::Fault::short_sequence, "short_sequence", "backward",
        "before the start when time < taps - 1"}});
  return graphs;
}

}  // namespace
}  // namespace sweep_held_out

int main(int argc, char** argv) {
  return zoo::serve({argv + 1, argv + argc}, sweep_held_out::all_graphs(),
                    [](const auto& graph, const std::string& path) { graph.sweep(path); });
}
