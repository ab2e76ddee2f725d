// The port of graph_network.py. It trains on a batch of three graphs.
#include <cmath>
#include <cstdint>
#include <tinytensor.hpp>
#include <vector>

#include "run.hpp"

using namespace tt::indexing;
using Values = tt::Variable<float>;
using Indices = tt::Variable<std::int64_t>;
using Mask = tt::Variable<bool>;

namespace {

Indices add_self_loops(const Indices& edge_index, std::int64_t num_nodes) {
  const auto mask = edge_index[0] != edge_index[1];
  const auto loops = tt::arange(num_nodes, edge_index.device()).unsqueeze(0).repeat(2, 1);
  return tt::cat({edge_index[{Slice(), mask}], loops}, 1);
}

Values edge_softmax(const Values& scores, const Indices& index, std::int64_t num_nodes) {
  auto size = scores.size();
  size[0] = num_nodes;
  const auto spread = index.view(-1, 1).expand_as(scores);
  const auto largest = scores.new_zeros(size).scatter_reduce_(0, spread, scores.detach(), "amax",
                                                              {.include_self = false});
  const auto out = (scores - largest.index_select(0, index)).exp();
  Values total = tt::zeros(size);
  total.scatter_add_(0, spread, out);
  return out / (total[index] + 1e-16);
}

Values global_mean_pool(const Values& x, const Indices& batch) {
  const auto num_graphs = batch.max().item() + 1;
  const auto total = x.new_zeros({num_graphs, x.size(1)}).index_add_(0, batch, x);
  return total / tt::bincount(batch, {.minlength = num_graphs}).clamp({.min = 1}).unsqueeze(-1);
}

Values global_max_pool(const Values& x, const Indices& batch) {
  const auto out = x.new_full({batch.max().item() + 1, x.size(1)}, -INFINITY);
  return out.scatter_reduce(0, batch[{Slice(), None}].expand(-1, x.size(1)), x, "amax");
}

struct GCNConv : nn::Module<> {
  Values weight, bias;

  GCNConv(int in_channels, int out_channels) {
    weight = register_parameter("weight", tt::empty(in_channels, out_channels));
    bias = register_parameter("bias", tt::empty(out_channels));
    const double bound = 1.0 / std::sqrt(weight.size(1));
    weight.value().uniform_(-bound, bound);
    bias.value().uniform_(-bound, bound);
  }

  Values operator()(Values x, const Indices& edge_index) const {
    const auto [row, col] = tt::unpack<2>(edge_index);
    const auto degree = tt::zeros(x.size(0)).scatter_add_(0, col, tt::ones_like<float>(col));
    auto inverse_root = degree.pow(-0.5);
    inverse_root.masked_fill_(inverse_root == INFINITY, 0);
    const auto norm = inverse_root[row] * inverse_root[col];
    x = tt::mm(x, weight);
    Values out = tt::zeros_like(x);
    out.index_add_(0, col, norm.view(-1, 1) * x[row]);
    out += bias;
    return out;
  }
};

struct GATConv : nn::Module<> {
  int heads, out_channels;
  nn::Linear<> lin;
  Values att_src = register_parameter("att_src", tt::empty(1, heads, out_channels));
  Values att_dst = register_parameter("att_dst", tt::empty(1, heads, out_channels));
  nn::LeakyReLU<> leaky_relu = register_module("leaky_relu", nn::LeakyReLU(0.2));

  GATConv(int in_channels, int out_channels, int heads)
      : heads(heads),
        out_channels(out_channels),
        lin(register_module("lin",
                            nn::Linear(in_channels, heads * out_channels, {.bias = false}))) {
    nn::init::xavier_uniform_(att_src, nn::init::calculate_gain("relu"));
    nn::init::xavier_uniform_(att_dst.value(), 1.414);
  }

  Values operator()(const Values& x, const Indices& edge_index) const {
    const auto src = edge_index[0], dst = edge_index[1];
    const auto h = lin(x).view(-1, heads, out_channels);
    const auto scores = (h * att_src).sum(-1)[src] + (h * att_dst).sum(-1)[dst];
    auto alpha = edge_softmax(leaky_relu(scores), dst, x.size(0));
    alpha = tt::dropout(alpha, 0.5, is_training());
    const auto messages = h.index_select(0, src) * alpha.unsqueeze(-1);
    const auto out =
        tt::zeros_like(h).scatter_add_(0, dst[{Slice(), None, None}].expand_as(messages), messages);
    return out.mean(1);
  }
};

struct Net : nn::Module<> {
  static constexpr int features = 5, hidden = 8, classes = 3;
  GCNConv conv = register_module("conv", GCNConv(features, hidden));
  GATConv attention = register_module("attention", GATConv(hidden, hidden, 2));
  nn::Linear<> node_head = register_module("node_head", nn::Linear(hidden, classes));
  nn::Linear<> graph_head = register_module("graph_head", nn::Linear(2 * hidden, 1));

  [[nodiscard]] Values embed(Values x, const Indices& edge_index) const {
    x = tt::relu(conv(tt::normalize(x, {.p = 1, .dim = 1}), edge_index));
    return x + tt::elu(attention(x, add_self_loops(edge_index, x.size(0))));
  }

  Values operator()(Values x, const Indices& edge_index, const Indices& batch,
                    const Indices& labels, const Mask& train_mask, const Indices& targets) const {
    x = embed(x, edge_index);
    const auto log_probs = tt::log_softmax(node_head(x), 1);
    const auto pooled = tt::cat({global_mean_pool(x, batch), global_max_pool(x, batch)}, -1);
    const auto loss = tt::nll_loss(log_probs[train_mask], labels[train_mask]);
    return loss + tt::binary_cross_entropy_with_logits(graph_head(pooled).squeeze(-1),
                                                       targets.to<float>());
  }
};

}  // namespace

int main() {
  const Net model;
  model.eval();
  Run run(model);
  const auto input = [&](const char* name, const auto& tensor) {
    return tt::Variable(run.data(name, tensor)).named(name);
  };
  // Node 3 has no edges, 8 only sends, 1 has a loop already, and the edge from 4 to 5 comes twice.
  const auto edge_index =
      input("edge_index", tt::tensor({{0, 1, 1, 2, 2, 0, 1, 4, 4, 5, 6, 5, 8, 7, 9},
                                      {1, 0, 2, 1, 0, 2, 1, 5, 5, 4, 5, 6, 7, 9, 7}}));
  const auto batch = input("batch", tt::tensor({0, 0, 0, 0, 1, 1, 1, 2, 2, 2}));
  const auto x = input("x", tt::randn(10, 5));
  const auto labels = input("labels", tt::randint(3, {10}));
  const auto targets = input("targets", tt::tensor({1, 0, 1}));
  const Mask train_mask = tt::zeros<bool>(x.size(0));
  train_mask[run.data("train_nodes", tt::tensor({0, 2, 3, 5, 8, 9}))] = 1;

  tt::optim::Adam optimizer(model.parameters(), {.lr = 0.01, .weight_decay = 5e-4});
  std::vector<float> losses;
  for (int step = 0; step < 5; ++step) {
    optimizer.zero_grad();
    const auto loss = model(x, edge_index, batch, labels, train_mask.named("train_mask"), targets);
    loss.backward();
    if (step == 4) tt::generate_test(loss, optimizer);
    optimizer.step();
    losses.push_back(loss.item());
  }

  const tt::NoGradGuard no_grad;
  const auto logits = model.node_head(model.embed(x, edge_index));
  const auto predicted = logits.max(1).indices.type_as(labels);
  const auto correct = predicted[~train_mask].eq(labels[~train_mask]).sum();
  const auto accuracy = correct / (~train_mask).sum();
  run.finish(
      {{"losses", tt::tensor(losses)}, {"logits", logits.value()}, {"accuracy", accuracy.value()}});
}
