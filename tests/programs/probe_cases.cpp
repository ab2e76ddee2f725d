// Writes the scripts of tests/python/test_probes.py: faults that only a probe shows, and correct
// kernels that a careless probe would fail or crash.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "kernel_cases.hpp"

namespace {

using namespace kernel_cases;

/// Stands for the wild read that a real kernel would make.
void require(bool valid) {
  if (!valid) std::abort();
}

Index whole(float x, Index limit) {
  require(x == std::floor(x) && x >= 0 && x < static_cast<float>(limit));
  return static_cast<Index>(x);
}

float to_bits(float x, unsigned bits) {
  const std::uint32_t step = 1U << (24 - bits);
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + step / 2) & ~(step - 1));
}

Data to_half(const Data& x) {
  return each(x, [](float v) {
    if (std::abs(v) < 0x1p-14F) return std::nearbyint(v * 0x1p24F) * 0x1p-24F;
    return std::abs(v) > 65504 ? v * infinity : to_bits(v, 11);
  });
}

Data to_bfloat16(const Data& x) {
  return each(x, [](float v) { return to_bits(v, 8); });
}

Op declared(Op op, tt::Precision precision) {
  op.precision = precision;
  return op;
}

Op online_softmax(float first_maximum, bool guarded, const char* torch = "{0}.softmax(-1)") {
  return kernel(torch, [=](Context& context) {
    const Data x = context.input(0);
    const Index n = x.size(-1);
    return tabulate(x.shape(), [&](Index i) {
      float most = first_maximum;
      float total = 0;
      for (const float score : std::span(x.data() + i / n * n, n)) {
        if (guarded && score == -infinity) continue;
        const float next = std::max(most, score);
        total = total * std::exp(most - next) + std::exp(score - next);
        most = next;
      }
      return std::exp(x.data()[i] - most) / total;
    });
  });
}

void softmaxes() {
  const Var x = constant(tt::randn({4, 24}));
  write("softmax", online_softmax(-infinity, true)(x));
  write("leading_infinity", online_softmax(-infinity, false)(x));
  write("maximum_from_zero", online_softmax(0, true)(x));
  write("empty_row", online_softmax(-infinity, true, "{0}.softmax(-1).nan_to_num()")(x));

  Op attention = kernel("({0} @ {1}.T).softmax(-1) @ {2}", [](Context& context) {
    const Data scores = tt::linear(context.input(0), context.input(1));
    const Data weights = tt::exp(scores - tt::clamp(tt::amax(scores, -1, true), -10000));
    return tt::matmul(weights / tt::sum(weights, -1, true), context.input(2));
  });
  const Var q = constant(tt::randn({32, 16}));
  const Var k = constant(tt::randn({2, 16}));
  const Var v = constant(tt::randn({2, 16}));
  write("attention_without_its_range", attention(q, k, v));
  attention.ranges = {{.low = -10, .high = 10}};
  write("attention_in_its_range", attention(q, k, v));
}

enum class Ignoring : std::uint8_t { unknown, unchecked, right, counted };

/// Takes the logarithm of the probabilities, so it is only for modest logits.
Op mean_loss(Ignoring ignoring, const char* torch = "F.cross_entropy({0}, {1})") {
  Op op = kernel(torch, [=](Context& context) {
    const Data p = tt::softmax(context.input(0), -1).contiguous();
    float total = 0;
    float rows = 0;
    for (Index r = 0; r < p.size(0); ++r) {
      const Index label = context.input<Index>(1).data()[r];
      require(label >= 0 || ignoring != Ignoring::unknown);
      const bool ignored = label < 0 && ignoring != Ignoring::unchecked;
      if (!ignored) total -= std::log(p.data()[r * p.size(1) + label]);
      if (!ignored || ignoring == Ignoring::counted) ++rows;
    }
    return tt::full({}, total / rows);
  });
  op.ranges = {{.input = 0, .low = -20, .high = 20}};
  return op;
}

void losses() {
  const Var logits = constant(tt::randn({8, 60}));
  const Labels labels = tt::randint(0, 60, {8});
  const char* named = "F.cross_entropy({0}, {1}, ignore_index=-1)";
  write("loss", mean_loss(Ignoring::right)(logits, labels));
  write("ignored_rows_counted", mean_loss(Ignoring::counted)(logits, labels));
  write("named_rows_counted", mean_loss(Ignoring::counted, named)(logits, labels));
  write("loss_that_would_crash", mean_loss(Ignoring::unknown)(logits, labels));
  write("loss_that_would_stray", mean_loss(Ignoring::unchecked)(logits, labels));
  write("loss_that_crashes", mean_loss(Ignoring::unknown, named)(logits, labels));
  Op unlimited = mean_loss(Ignoring::right);
  unlimited.ranges.clear();
  write("loss_without_its_range", unlimited(logits, labels));

  // Its gradient is right only for targets that add up to 1.
  Op soft = kernel("F.cross_entropy({0}, {1}, reduction='sum')", [](Context& context) {
    return -tt::sum(tt::log_softmax(context.input(0), -1) * context.input(1));
  });
  soft.backward = [](const Context& context, const Data& grad) {
    return Gradients{(tt::softmax(context.input(0), -1) - context.input(1)) * grad, Data()};
  };
  write("soft_targets", soft(learnt(logits.value()), tt::softmax(tt::randn({8, 60}), -1)));
}

void norms() {
  const auto length = [](bool guarded) {
    Op op = kernel("{0}.norm(dim=-1, keepdim=True)", [](Context& context) {
      return tt::sqrt(tt::sum(context.input(0) * context.input(0), -1, true));
    });
    op.backward = [=](const Context& context, const Data& grad) {
      const Data norm = guarded ? tt::clamp(context.output(), 1e-30) : context.output();
      return Gradients{context.input(0) / norm * grad};
    };
    return op;
  };
  const Data x = tt::randn({4, 6});
  write("length", length(true)(learnt(x)));
  write("zero_norm", length(false)(learnt(x)));
  write("zero_norm_in_the_batch", length(false)(learnt(x * Data({4, 1}, {1, 0, 1, 1}))));

  const auto layer_norm = [](float gain_power, float bias_factor) {
    return kernel("F.layer_norm({0}, (6,), {1}, {2})", [=](Context& context) {
      return tt::layer_norm(context.input(0), {6}) * tt::pow(context.input(1), gain_power) +
             context.input(2) * bias_factor;
    });
  };
  write("layer_norm", layer_norm(1, 1)(constant(x), tt::ones({6}), tt::zeros({6})));
  write("gain_squared", layer_norm(2, 1)(constant(x), tt::ones({6}), tt::zeros({6})));
  write("bias_dropped", layer_norm(1, 0)(constant(x), tt::ones({6}), tt::zeros({6})));
  const Op unscaled =
      kernel("{0} * {1}", [](Context& context) { return context.input(0).clone(); });
  write("ones_dropped", unscaled(constant(x), tt::ones({6})));
  write("scalar_dropped", unscaled(constant(x), tt::ones({})));

  const Op last_maximum = kernel("{0}.argmax(-1).to({0}.dtype)", [](Context& context) {
    return 5 - tt::cast<float>(tt::argmax(tt::flip(context.input(0), {1}), 1));
  });
  write("last_of_ties", last_maximum(constant(x)));
}

void narrow_formats() {
  const Op product = kernel("{0} @ {1}", [](Context& context) {
    return to_half(tt::matmul(to_half(context.input(0)), to_half(context.input(1))));
  });
  const Var a = constant(tt::randn({6, 256}));
  const Var b = constant(tt::randn({256, 5}));
  write("half_product", declared(product, tt::Precision::half)(a, b));
  const Op swiglu = kernel("F.silu({0}) * {1}", [](Context& context) {
    return to_half(to_half(tt::silu(to_half(context.input(0)))) * to_half(context.input(1)));
  });
  write("half_swiglu", declared(swiglu, tt::Precision::half)(a, constant(tt::randn({6, 256}))));

  const auto attention = [](Index keys) {
    const Op op = kernel("({0} @ {1}.T / 4).softmax(-1) @ {2}", [=](Context& context) {
      const auto used = [&](int i) {
        return tt::narrow(to_bfloat16(context.input(i)), 0, 0, keys);
      };
      const Data weights = tt::softmax(tt::linear(to_bfloat16(context.input(0)), used(1)) / 4, -1);
      return to_bfloat16(tt::matmul(to_bfloat16(weights), used(2)));
    });
    return declared(op, tt::Precision::bfloat16);
  };
  const Var q = constant(tt::randn({1, 16}));
  const Var k = constant(tt::randn({8192, 16}));
  const Var v = constant(tt::randn({8192, 16}));
  write("long_attention", attention(8192)(q, k, v));
  write("last_key_dropped", attention(8191)(q, k, v));
}

void declarations() {
  const Var x = constant(tt::rand({4, 64}) + 0.5);
  Op rsqrt = kernel("{0}.rsqrt()", [](Context& context) {
    return each(context.input(0), [](float v) { return to_bits(1 / std::sqrt(v), 12); });
  });
  write("rough_rsqrt_undeclared", rsqrt(x));
  rsqrt.approximate = {{"rsqrt", 0x1p-12}};
  write("rough_rsqrt", rsqrt(x));

  Op exp = kernel("{0}.exp()", [](Context& context) {
    return each(context.input(0), [](float v) {
      const double power = std::nearbyint(v / std::log(2.0));
      const double r = v - power * std::log(2.0);
      return static_cast<float>(std::exp2(power) * (1 + r * (1 + r * (0.5 + r / 6))));
    });
  });
  exp.ranges = {{.low = -80, .high = 80}};
  write("cubic_exp_undeclared", exp(x - 1));
  exp.approximate = {{"exp", 1e-3}};
  write("cubic_exp", exp(x - 1));

  Op product = kernel("F.linear({0}, {1})", [](Context& context) {
    const Data blocks = tt::reshape(context.input(0), {-1, 32});
    const Data step = tt::clamp(tt::amax(tt::abs(blocks), 1, true) / 127, 1e-30);
    const Data rounded = each(blocks / step, [](float v) { return std::round(v); }) * step;
    return tt::linear(tt::reshape(rounded, {4, 64}), context.input(1));
  });
  const Var activations = constant(tt::randn({4, 64}));
  const Data weight = tt::randn({8, 64});
  write("eight_bits_undeclared", product(activations, weight));
  product.quantised = {{.input = 0, .bits = 8, .block = 32}};
  write("eight_bits", product(activations, weight));

  const Op picky = kernel("{0} * 2", [](Context& context) {
    if (tt::amax(tt::abs(context.input(0))).item() > 50) throw std::runtime_error("too large");
    return context.input(0) * 2;
  });
  write("throws", picky(activations));
}

// Each of these kernels ends the program if a float input that it reads as integers is not valid.
void floats_that_are_no_numbers() {
  const Var x = constant(tt::randn({4, 8}));
  const auto at = [](const Context& context, int input, Index i) {
    return context.input(input).data()[i];
  };

  const Op pick = kernel("{0}[{1}.long()]", [&](Context& context) {
    return tabulate({3, 8}, [&](Index i) {
      return at(context, 0, whole(at(context, 1, i / 8), 4) * 8 + i % 8);
    });
  });
  write("indices", pick(x, Data({3}, {3, 0, 2})));
  write("equal_indices", pick(x, tt::zeros({3})));

  const Op waves = kernel("{0} * torch.cos({1}[:, None] / 4)", [&](Context& context) {
    return tabulate({4, 8}, [&](Index i) {
      return at(context, 0, i) * std::cos(static_cast<float>(whole(at(context, 1, i / 8), 9)) / 4);
    });
  });
  write("positions", waves(x, Data({4}, {5, 6, 7, 8})));
  write("first_positions", waves(x, tt::zeros({4})));

  const Op masked = kernel("{0} * {1}", [&](Context& context) {
    return tabulate({4, 8}, [&](Index i) {
      return whole(at(context, 1, i % 8), 2) == 1 ? at(context, 0, i) : 0;
    });
  });
  write("mask", masked(x, Data({8}, {1, 1, 0, 1, 0, 0, 1, 1})));
  write("mask_of_ones", masked(x, tt::ones({8})));

  for (const float out : {-infinity, -1e9F}) {
    const Op softmax = kernel("({0} + {1}).softmax(-1)", [&](Context& context) {
      for (Index i = 0; i < 32; ++i) require(at(context, 1, i) == 0 || at(context, 1, i) == out);
      return tt::softmax(tt::masked_fill(context.input(0), context.input(1) < 0, -infinity), -1);
    });
    const Data mask = tabulate({4, 8}, [&](Index i) { return i % 8 > i / 8 + 4 ? out : 0; });
    write(std::isinf(out) ? "infinite_mask" : "finite_mask", softmax(x, mask));
  }

  // Left padding hides the first rows entirely, and the keys' gradients must still be checked.
  Op padded = kernel("({0} + {2}).softmax(-1) @ {1}", [](Context& context) {
    context.save(tt::softmax(context.input(0) + context.input(2), -1));
    return tt::matmul(context.saved(0), context.input(1));
  });
  padded.backward = [](const Context& context, const Data& grad) {
    const Data values = tt::matmul(tt::transpose(context.saved(0), 0, 1), grad);
    return Gradients{tt::zeros({4, 8}), values, tt::zeros({4, 8})};
  };
  const Data padding = tabulate({4, 8}, [](Index i) { return i < 8 || i % 8 < 2 ? -1e9F : 0; });
  write("hidden_row", padded(constant(tt::randn({4, 8})), learnt(tt::randn({8, 3})), padding));

  // The scales are stored in half, so they must stay exact in it.
  Op nibbles = kernel("unpack({0}, {1})", [&](Context& context) {
    return tabulate({4, 8}, [&](Index i) {
      return static_cast<float>(whole(at(context, 0, i), 256) % 16 - 8) *
             to_bits(at(context, 1, i / 8), 11);
    });
  });
  nibbles.preamble = "def unpack(packed, scales):\n    return (packed % 16 - 8) * scales";
  write("nibbles",
        nibbles(constant(tt::cast<float>(tt::randint(0, 256, {4, 8}))), to_half(tt::rand({4, 1}))));

  // Each table holds its values twice, and the kernel reads only the first half.
  const Op rotary =
      kernel("{0} * {1} + torch.cat([-{0}[:, 4:], {0}[:, :4]], 1) * {2}", [&](Context& context) {
        return tabulate({4, 8}, [&](Index i) {
          const Index first = i / 8 * 8 + i % 4;
          const float partner = i % 8 < 4 ? -at(context, 0, i + 4) : at(context, 0, i - 4);
          return at(context, 0, i) * at(context, 1, first) + partner * at(context, 2, first);
        });
      });
  const Data angles = tt::repeat(tt::randn({4, 4}), {1, 2});
  write("tables", rotary(x, tt::cos(angles), tt::sin(angles)));
  write("first_tables", rotary(x, tt::ones({4, 8}), tt::zeros({4, 8})));

  const Op root = kernel("{0} / {1}.sqrt()", [](Context& context) {
    require(tt::amin(context.input(1)).item() > 0);
    return context.input(0) / tt::sqrt(context.input(1));
  });
  write("positive", root(x, tt::rand({4, 8}) + 0.1));

  const Op decayed = kernel("{0} * {1}.log().cumsum(-1).exp()", [](Context& context) {
    require(tt::amax(context.input(1)).item() <= 1);
    return context.input(0) * tt::exp(tt::cumsum(tt::log(context.input(1)), -1));
  });
  write("decay", decayed(x, tt::rand({4, 8}) * 0.5 + 0.5));

  // The softmax in the preamble is another op's, and must not bring -inf to this one.
  Op ramp = kernel("ramp({0})", [](Context& context) {
    return each(context.input(0), [](float v) { return v * static_cast<float>(v > 0); });
  });
  ramp.preamble = "def ramp(x):\n    return x.relu()\n\ndef chances(x):\n    return x.softmax(-1)";
  write("shared_preamble", ramp(x));
}

void routing() {
  // Of equal scores it takes the last, which PyTorch allows.
  const Op route =
      kernel("torch.zeros_like({0}).scatter(1, {0}.topk(2).indices, 1)", [](Context& context) {
        const Labels best = 63 - tt::topk(tt::flip(context.input(0), {1}), 2).indices;
        return tt::scatter_add(tt::zeros({16, 64}), 1, best, tt::ones({16, 2}));
      });
  write("routing", route(constant(tt::randn({16, 64}))));
}

void many_calls() {
  const Op twice = kernel("{0} * 2", [](Context& context) { return context.input(0) * 2; });
  Var total = constant(tt::zeros({}));
  for (Index length = 1; length <= 100; ++length)
    total = total + tt::sum(twice(constant(tt::randn({length}))));
  write("many_shapes", total);
}

}  // namespace

int main(int argc, char** argv) {
  return run_groups(argc, argv,
                    {softmaxes, losses, norms, narrow_formats, declarations,
                     floats_that_are_no_numbers, routing, many_calls});
}
