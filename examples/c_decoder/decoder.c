/* A language model's engine with a cache, which writes a trace for `tinytensor-check diff`.
 *
 *   decoder model.bin engine.trace [OPTION...] 1,2,3 4,5 6 7
 *
 * Each list of token ids is one step. It runs Llama, Qwen and Gemma; prepare.py writes model.bin.
 *
 *   bfloat16    rounds the weights and every result to 16 bits
 *   q8, q4      quantises the weights to 8 or 4 bits, and what they multiply to 8, in blocks of 32
 *   x4          with those, quantises what they multiply to 4 bits instead
 *   neighbours  reorders the rows of Q and K, and rotates pairs of neighbours
 *   cache16     keeps the cache in 16 bits
 *   ring        keeps only as many keys as a sliding window needs
 */
#include <math.h>
#include <tinytensor/trace.h>

enum { BLOCK = 32, MOST_TOKENS = 256 };

/* `weight` is null if the model has no such part. A norm has one column. */
typedef struct {
  int rows, columns;
  float *weight, *bias;
} Part;

typedef struct {
  float window, base;
  Part attention_norm, q, k, v, q_norm, k_norm, o, o_norm, mlp_norm, gate, up, down, down_norm;
  float *keys, *values;
} Layer;

static struct {
  float layers, head, epsilon, embedding_scale, score_scale, score_cap, logit_cap, has_gelu;
} model;
static int bfloat16, bits, input_bits = 8, neighbours, cache16, ring, longest_step;
static Part embedding, final_norm, output;
static Layer* layers;
static tt_trace* trace;

static void fail(const char* message) {
  fprintf(stderr, "decoder: %s\n", message);
  exit(1);
}

/* Zeros that last until the program ends. */
static float* floats(int count) {
  float* memory = calloc((size_t)count + 1, sizeof(float));
  if (!memory) fail("out of memory");
  return memory;
}

static float to_bfloat16(float x) {
  uint32_t word;
  memcpy(&word, &x, sizeof x);
  word = (word + 0x7fff + (word >> 16 & 1)) & 0xffff0000;
  memcpy(&x, &word, sizeof x);
  return x;
}

static float rounded(float x) { return bfloat16 ? to_bfloat16(x) : x; }

/* Leaves the values that the blocks' integers and scales stand for. */
static void quantise(float* x, int count, int width) {
  const float levels = (float)(1 << (width - 1));
  for (float* block = x; block + BLOCK <= x + count; block += BLOCK) {
    float extreme = 0;
    for (int i = 0; i < BLOCK; ++i) extreme = fabsf(block[i]) > fabsf(extreme) ? block[i] : extreme;
    const float step = width == 8 ? fabsf(extreme) / 127 : -extreme / levels;
    for (int i = 0; i < BLOCK && step != 0; ++i) {
      block[i] = fminf(roundf(block[i] / step), levels - 1) * step;
    }
  }
}

static float* read_floats(FILE* file, int count) {
  float* values = floats(count);
  if (fread(values, sizeof(float), (size_t)count, file) != (size_t)count) fail("a short model");
  return values;
}

/* Puts row i of each head next to row i + head / 2. */
static void interleave(float* x, int rows, int columns) {
  const int head = (int)model.head;
  const size_t bytes = (size_t)columns * sizeof(float);
  float* copy = memcpy(floats(rows * columns), x, (size_t)rows * bytes);
  for (int row = 0; row < rows; ++row) {
    const int i = row % head;
    memcpy(x + row * columns, copy + (row - i + i / 2 + i % 2 * head / 2) * columns, bytes);
  }
  free(copy);
}

static Part read_part(FILE* file, int is_rotated) {
  const float* sizes = read_floats(file, 3);
  Part part = {(int)sizes[0], (int)sizes[1], NULL, NULL};
  const int count = part.rows * part.columns;
  if (count == 0) return part;
  part.weight = read_floats(file, count);
  part.bias = sizes[2] != 0 ? read_floats(file, part.rows) : floats(part.rows);
  if (is_rotated && neighbours) {
    interleave(part.weight, part.rows, part.columns);
    interleave(part.bias, part.rows, 1);
  }
  if (bits && part.columns > 1) quantise(part.weight, count, bits);
  for (int i = 0; i < count && !bits; ++i) part.weight[i] = rounded(part.weight[i]);
  return part;
}

static void read_model(const char* path) {
  FILE* file = fopen(path, "rb");
  if (!file || fread(&model, sizeof model, 1, file) != 1) fail("cannot read the model");
  embedding = read_part(file, 0);
  if (!(layers = calloc((size_t)model.layers, sizeof(Layer)))) fail("out of memory");
  for (Layer* x = layers; x < layers + (int)model.layers; ++x) {
    Part* parts[] = {
        &x->attention_norm, &x->q,        &x->k,    &x->v,  &x->q_norm, &x->k_norm,   &x->o,
        &x->o_norm,         &x->mlp_norm, &x->gate, &x->up, &x->down,   &x->down_norm};
    x->window = *read_floats(file, 1);
    x->base = *read_floats(file, 1);
    for (int i = 0; i < 13; ++i) *parts[i] = read_part(file, i == 1 || i == 2 || i == 4 || i == 5);
    x->keys = floats(MOST_TOKENS * x->k.rows);
    x->values = floats(MOST_TOKENS * x->v.rows);
  }
  final_norm = read_part(file, 0);
  output = read_part(file, 0);
  fclose(file);
}

/* `layer` is null outside the layers. */
static float* record(const Layer* layer, const char* name, float* x, int tokens, int width) {
  char full[64];
  if (layer) snprintf(full, sizeof full, "%s-%d", name, (int)(layer - layers));
  tt_trace_f32(trace, layer ? full : name, x, NULL, (const int64_t[]){tokens, width}, 2);
  return x;
}

/* Of each run of `gain.rows` values. */
static float* norm(Part gain, float* x, int count) {
  if (!gain.weight) return x;
  float* y = floats(count);
  for (int start = 0; start < count; start += gain.rows) {
    float sum = 0;
    for (int i = 0; i < gain.rows; ++i) sum += x[start + i] * x[start + i];
    const float scale = 1 / sqrtf(sum / (float)gain.rows + model.epsilon);
    for (int i = 0; i < gain.rows; ++i)
      y[start + i] = rounded(x[start + i] * scale * gain.weight[i]);
  }
  return y;
}

static float* project(Part matrix, const float* x, int tokens) {
  const int count = tokens * matrix.columns;
  float* copy = memcpy(floats(count), x, (size_t)count * sizeof(float));
  float* y = floats(tokens * matrix.rows);
  if (bits) quantise(copy, count, input_bits);
  for (int at = 0; at < tokens * matrix.rows; ++at) {
    const float* in = copy + at / matrix.rows * matrix.columns;
    const float* row = matrix.weight + at % matrix.rows * matrix.columns;
    float sum = matrix.bias[at % matrix.rows];
    for (int i = 0; i < matrix.columns; ++i) sum += in[i] * row[i];
    y[at] = rounded(sum);
  }
  free(copy);
  return y;
}

static void rotate(const Layer* layer, float* x, int width, int position) {
  const int half = (int)model.head / 2;
  for (float* head = x; head < x + width; head += 2 * half) {
    for (int i = 0; i < half; ++i) {
      const float angle = (float)position * powf(layer->base, -(float)i / (float)half);
      float* a = neighbours ? head + 2 * i : head + i;
      float* b = neighbours ? a + 1 : a + half;
      const float first = *a * cosf(angle) - *b * sinf(angle);
      *b = rounded(*a * sinf(angle) + *b * cosf(angle));
      *a = rounded(first);
    }
  }
}

static int slot_of(const Layer* layer, int position) {
  return ring && layer->window > 0 ? position % ((int)layer->window + longest_step - 1) : position;
}

static void store(float* cache, int slot, const float* x, int width) {
  for (int i = 0; i < width; ++i) cache[slot * width + i] = cache16 ? to_bfloat16(x[i]) : x[i];
}

static float capped(float x, float cap) { return cap > 0 ? cap * tanhf(x / cap) : x; }

/* One token's queries, over the cache. */
static void attend(const Layer* layer, const float* q, int position, float* result) {
  const int size = (int)model.head, width = layer->k.rows, group = layer->q.rows / width;
  const int window = (int)layer->window;
  const int first = window && position >= window ? position - window + 1 : 0, last = position;
  for (int head = 0; head < layer->q.rows / size; ++head) {
    const int offset = head / group * size;
    float weights[MOST_TOKENS], largest = -INFINITY, total = 0;
    for (int at = first; at <= last; ++at) {
      const float* key = layer->keys + slot_of(layer, at) * width + offset;
      float sum = 0;
      for (int i = 0; i < size; ++i) sum += q[head * size + i] * key[i];
      weights[at] = rounded(capped(sum * model.score_scale, model.score_cap));
      largest = fmaxf(largest, weights[at]);
    }
    for (int at = first; at <= last; ++at) total += weights[at] = expf(weights[at] - largest);
    for (int i = 0; i < size; ++i) {
      float sum = 0;
      for (int at = first; at <= last; ++at) {
        sum +=
            rounded(weights[at] / total) * layer->values[slot_of(layer, at) * width + offset + i];
      }
      result[head * size + i] = rounded(sum);
    }
  }
}

static float* attention(Layer* layer, const float* x, int past, int tokens) {
  const int wide = layer->q.rows, narrow = layer->k.rows;
  float* q = record(layer, "q", project(layer->q, x, tokens), tokens, wide);
  float* k = record(layer, "k", project(layer->k, x, tokens), tokens, narrow);
  float* v = record(layer, "v", project(layer->v, x, tokens), tokens, narrow);
  q = norm(layer->q_norm, q, tokens * wide);
  k = norm(layer->k_norm, k, tokens * narrow);
  for (int t = 0; t < tokens; ++t) {
    const int position = past + t, slot = slot_of(layer, past + t);
    rotate(layer, q + t * wide, wide, position);
    rotate(layer, k + t * narrow, narrow, position);
    store(layer->keys, slot, k + t * narrow, narrow);
    store(layer->values, slot, v + t * narrow, narrow);
  }
  record(layer, "rotated_q", q, tokens, wide);
  record(layer, "rotated_k", k, tokens, narrow);
  float* mixed = floats(tokens * wide);
  for (int t = 0; t < tokens; ++t) attend(layer, q + t * wide, past + t, mixed + t * wide);
  record(layer, "mixed", mixed, tokens, wide);
  return record(layer, "o", project(layer->o, mixed, tokens), tokens, layer->o.rows);
}

static float activation(float x) {
  if (model.has_gelu == 0) return x / (1 + expf(-x));
  return x / 2 * (1 + tanhf(0.7978846f * (x + 0.044715f * x * x * x)));
}

static float* mlp(const Layer* layer, const float* x, int tokens) {
  const int width = layer->up.rows;
  float* gate = record(layer, "gate", project(layer->gate, x, tokens), tokens, width);
  const float* up = record(layer, "up", project(layer->up, x, tokens), tokens, width);
  for (int i = 0; i < tokens * width; ++i) gate[i] = rounded(rounded(activation(gate[i])) * up[i]);
  record(layer, "gated", gate, tokens, width);
  return record(layer, "down", project(layer->down, gate, tokens), tokens, layer->down.rows);
}

static void add(float* x, const float* y, int count) {
  for (int i = 0; i < count; ++i) x[i] = rounded(x[i] + y[i]);
}

/* Runs `tokens` more after `past`, and records the logits of the last. */
static void step(const int32_t* ids, int past, int tokens) {
  const int width = embedding.columns, count = tokens * width;
  const int64_t length = tokens;
  tt_trace_write(trace, TT_TRACE_ACTIVATION, TT_TRACE_I32, "tokens", ids, NULL, &length, 1);
  float* x = floats(count);
  for (int i = 0; i < count; ++i) {
    x[i] = rounded(embedding.weight[ids[i / width] * width + i % width] * model.embedding_scale);
  }
  record(NULL, "embedded", x, tokens, width);
  for (Layer* layer = layers; layer < layers + (int)model.layers; ++layer) {
    float* y = record(layer, "normed", norm(layer->attention_norm, x, count), tokens, width);
    add(x, norm(layer->o_norm, attention(layer, y, past, tokens), count), count);
    record(layer, "middle", x, tokens, width);
    y = record(layer, "mlp_normed", norm(layer->mlp_norm, x, count), tokens, width);
    add(x, norm(layer->down_norm, mlp(layer, y, tokens), count), count);
    record(layer, "result", x, tokens, width);
  }
  float* last = record(NULL, "final", norm(final_norm, x + count - width, width), 1, width);
  float* logits = project(output, last, 1);
  for (int i = 0; i < output.rows; ++i) logits[i] = rounded(capped(logits[i], model.logit_cap));
  record(NULL, "logits", logits, 1, output.rows);
}

int main(int count, char** words) {
  int32_t ids[MOST_TOKENS];
  int ends[MOST_TOKENS + 1] = {0}, steps = 0, total = 0;
  if (count < 4) fail("give model.bin, a trace to write, and token ids such as 1,2,3 4 5");
  for (int i = 3; i < count; ++i) {
    if (!strcmp(words[i], "bfloat16"))
      bfloat16 = 1;
    else if (!strcmp(words[i], "q8"))
      bits = 8;
    else if (!strcmp(words[i], "q4"))
      bits = 4;
    else if (!strcmp(words[i], "x4"))
      input_bits = 4;
    else if (!strcmp(words[i], "neighbours"))
      neighbours = 1;
    else if (!strcmp(words[i], "cache16"))
      cache16 = 1;
    else if (!strcmp(words[i], "ring"))
      ring = 1;
    else {
      if (!*words[i] || words[i][strspn(words[i], "0123456789,")]) fail("an unknown option");
      for (char* id = strtok(words[i], ","); id; id = strtok(NULL, ",")) {
        if (total == MOST_TOKENS) fail("too many tokens");
        ids[total++] = atoi(id);
      }
      if (total == ends[steps]) fail("a step without tokens");
      if (total - ends[steps] > longest_step) longest_step = total - ends[steps];
      ends[++steps] = total;
    }
  }
  read_model(words[1]);
  for (int i = 0; i < total; ++i) {
    if (ids[i] < 0 || ids[i] >= embedding.rows) fail("the model has no such token");
  }
  if (!(trace = tt_trace_open(words[2]))) fail("cannot create the trace");
  for (int i = 0; i < steps; ++i) {
    tt_trace_step(trace, i);
    step(ids + ends[i], ends[i], ends[i + 1] - ends[i]);
  }
  if (tt_trace_close(trace) != 0) fail("cannot write the trace");
  return 0;
}
