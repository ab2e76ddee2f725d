"""A graph network: a GCN layer, graph attention, a head for nodes and one for whole graphs."""

import math

import torch
import torch.nn.functional as F
from torch import nn


def add_self_loops(edge_index, num_nodes):
    mask = edge_index[0] != edge_index[1]
    loops = torch.arange(num_nodes).unsqueeze(0).repeat(2, 1)
    return torch.cat([edge_index[:, mask], loops], dim=1)


def edge_softmax(scores, index, num_nodes):
    size = list(scores.shape)
    size[0] = num_nodes
    spread = index.view(-1, 1).expand_as(scores)
    largest = scores.new_zeros(size).scatter_reduce_(
        0, spread, scores.detach(), reduce="amax", include_self=False
    )
    out = (scores - largest.index_select(0, index)).exp()
    total = torch.zeros(size)
    total.scatter_add_(0, spread, out)
    return out / (total[index] + 1e-16)


def global_mean_pool(x, batch):
    num_graphs = int(batch.max()) + 1
    total = x.new_zeros((num_graphs, x.size(1))).index_add_(0, batch, x)
    return total / torch.bincount(batch, minlength=num_graphs).clamp(min=1).unsqueeze(-1)


def global_max_pool(x, batch):
    out = x.new_full((int(batch.max()) + 1, x.size(1)), -math.inf)
    return out.scatter_reduce(0, batch[:, None].expand(-1, x.size(1)), x, reduce="amax")


class GCNConv(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels))
        bound = 1.0 / math.sqrt(self.weight.size(1))
        self.weight.data.uniform_(-bound, bound)
        self.bias.data.uniform_(-bound, bound)

    def forward(self, x, edge_index):
        row, col = edge_index
        degree = torch.zeros(x.size(0)).scatter_add_(
            0, col, torch.ones_like(col, dtype=torch.float)
        )
        inverse_root = degree.pow(-0.5)
        inverse_root.masked_fill_(inverse_root == math.inf, 0)
        norm = inverse_root[row] * inverse_root[col]
        x = torch.mm(x, self.weight)
        out = torch.zeros_like(x)
        out.index_add_(0, col, norm.view(-1, 1) * x[row])
        out += self.bias
        return out


class GATConv(nn.Module):
    def __init__(self, in_channels, out_channels, heads):
        super().__init__()
        self.heads, self.out_channels = heads, out_channels
        self.lin = nn.Linear(in_channels, heads * out_channels, bias=False)
        self.att_src = nn.Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = nn.Parameter(torch.empty(1, heads, out_channels))
        self.leaky_relu = nn.LeakyReLU(0.2)
        nn.init.xavier_uniform_(self.att_src, gain=nn.init.calculate_gain("relu"))
        nn.init.xavier_uniform_(self.att_dst.data, gain=1.414)

    def forward(self, x, edge_index):
        src, dst = edge_index[0], edge_index[1]
        h = self.lin(x).view(-1, self.heads, self.out_channels)
        scores = (h * self.att_src).sum(dim=-1)[src] + (h * self.att_dst).sum(dim=-1)[dst]
        alpha = edge_softmax(self.leaky_relu(scores), dst, x.size(0))
        alpha = F.dropout(alpha, p=0.5, training=self.training)
        messages = h.index_select(0, src) * alpha.unsqueeze(-1)
        out = torch.zeros_like(h).scatter_add_(0, dst[:, None, None].expand_as(messages), messages)
        return out.mean(dim=1)


class Net(nn.Module):
    def __init__(self, features=5, hidden=8, classes=3):
        super().__init__()
        self.conv = GCNConv(features, hidden)
        self.attention = GATConv(hidden, hidden, heads=2)
        self.node_head = nn.Linear(hidden, classes)
        self.graph_head = nn.Linear(2 * hidden, 1)

    def embed(self, x, edge_index):
        x = F.relu(self.conv(F.normalize(x, p=1, dim=1), edge_index))
        return x + F.elu(self.attention(x, add_self_loops(edge_index, x.size(0))))

    def forward(self, x, edge_index, batch, labels, train_mask, targets):
        x = self.embed(x, edge_index)
        log_probs = F.log_softmax(self.node_head(x), dim=1)
        pooled = torch.cat([global_mean_pool(x, batch), global_max_pool(x, batch)], dim=-1)
        loss = F.nll_loss(log_probs[train_mask], labels[train_mask])
        return loss + F.binary_cross_entropy_with_logits(
            self.graph_head(pooled).squeeze(-1), targets.float()
        )


def build():
    return Net().eval()  # the two sides would draw different dropout masks


def train(model, data):
    x, edge_index, batch, labels = (data[key] for key in ("x", "edge_index", "batch", "labels"))
    train_mask = torch.zeros(x.size(0), dtype=torch.bool)
    train_mask[data["train_nodes"]] = 1
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = model(x, edge_index, batch, labels, train_mask, data["targets"])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    with torch.no_grad():
        logits = model.node_head(model.embed(x, edge_index))
        predicted = logits.max(1)[1].type_as(labels)
        correct = predicted[~train_mask].eq(labels[~train_mask]).sum()
        accuracy = correct / (~train_mask).sum()
    return {"losses": torch.tensor(losses), "logits": logits, "accuracy": accuracy}
