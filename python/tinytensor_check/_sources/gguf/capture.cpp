// Runs a GGUF file in llama.cpp and records its graph. The checker compiles this against the user's
// own headers, because the layout of llama.cpp's structs changes from build to build.
//
//   capture tokenize MODEL BACKENDS TEXT_FILE     prints the token ids
//   capture window MODEL BACKENDS KEY             prints the sliding window if KEY were set
//   capture run MODEL BACKENDS FOLDER FLASH THREADS IS_SMALL KEY PROMPT_LENGTH TOKEN...
//
// KEY is that of the sliding window, which is then set to 1. For `run` it may be empty.
// `run` writes FOLDER/graph, which graph.py describes, and the tensors' bytes to FOLDER/values.
#include <dlfcn.h>
#include <ggml-backend.h>
#include <llama.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

constexpr int refused = 3;  // the exit status if llama.cpp does not accept the file

[[noreturn]] void stop(const char* reason, int status = 1) {
  std::fprintf(stderr, "%s\n", reason);
  std::exit(status);
}

struct Mapping {
  void* start;
  size_t size;
};

// The parts of the model. This has no destructor, since libraries still map memory as they exit.
Mapping mappings[256];
size_t mapping_count = 0;
bool is_loading = false;

std::span<Mapping> mapped_files() { return {mappings, mapping_count}; }

// Weights that have been read count as this process's memory until their pages are given back.
void release_weights() {
  for (const auto& [start, size] : mapped_files()) madvise(start, size, MADV_DONTNEED);
}

bool is_view(const ggml_tensor* tensor) {
  const ggml_op op = tensor->op;
  return op == GGML_OP_VIEW || op == GGML_OP_RESHAPE || op == GGML_OP_PERMUTE ||
         op == GGML_OP_TRANSPOSE;
}

// Weights and the cache outlive a step. They are large, and are never recorded.
bool is_lasting(const ggml_tensor* tensor) {
  const ggml_tensor* root = tensor->view_src ? tensor->view_src : tensor;
  return root->op == GGML_OP_NONE && !(root->flags & GGML_TENSOR_FLAG_INPUT);
}

class Recorder {
 public:
  explicit Recorder(const std::string& folder)
      : graph_(std::fopen((folder + "/graph").c_str(), "w")),
        values_(std::fopen((folder + "/values").c_str(), "wb")) {
    if (!graph_ || !values_) stop("cannot write the capture");
  }

  void start_step(size_t tokens) {
    seen_.clear();
    std::fprintf(graph_, "step %zu\n", tokens);
  }

  void fact(const char* name, long long value) { std::fprintf(graph_, "%s %lld\n", name, value); }

  void logits(const char* name, const float* values, size_t count) {
    std::fprintf(graph_, "%s %lld %zu\n", name, append(values, count * sizeof(float)), count);
  }

  void finish() {
    fact("end", 1);
    if (std::fclose(values_) != 0 || std::fclose(graph_) != 0) stop("cannot write the capture");
  }

  // llama.cpp calls this before a node runs, and again after it if the first call returned true.
  static bool observe(ggml_tensor* node, bool before, void* self) {
    auto& recorder = *static_cast<Recorder*>(self);
    if (before) {
      recorder.declare(node);
      return node->op != GGML_OP_RMS_NORM;  // stopping here would keep it from fusing with its gain
    }
    const ggml_tensor* first = node->src[0];
    for (const ggml_tensor* source : node->src) {
      if (source && source->op == GGML_OP_RMS_NORM && node->op != GGML_OP_MUL)
        recorder.save(source);
    }
    recorder.save(node);
    if (first && is_lasting(first) && !is_view(node)) release_weights();
    return true;
  }

 private:
  struct Entry {
    size_t id;
    long long offset;  // in the file of values, or -1
  };

  size_t declare(const ggml_tensor* tensor) {
    if (const auto found = seen_.find(tensor); found != seen_.end()) return found->second.id;
    std::string sources;
    for (const ggml_tensor* source : tensor->src) {
      sources += source && source != tensor ? ' ' + std::to_string(declare(source)) : " -1";
    }
    const long long root =
        tensor->view_src ? static_cast<long long>(declare(tensor->view_src)) : -1;
    const size_t id = seen_.size();
    seen_[tensor] = {id, -1};
    std::fprintf(graph_, "node %s %s %lld |", ggml_op_desc(tensor), ggml_type_name(tensor->type),
                 root);
    for (const long long size : tensor->ne) std::fprintf(graph_, " %lld", size);
    for (const size_t stride : tensor->nb) std::fprintf(graph_, " %zu", stride);
    std::fprintf(graph_, " |");
    for (const int word : tensor->op_params) std::fprintf(graph_, " %d", word);
    std::fprintf(graph_, " |%s |%s\n", sources.c_str(), tensor->name);
    if (tensor->op == GGML_OP_NONE) save(tensor);  // now, since an op may overwrite its input
    return id;
  }

  void save(const ggml_tensor* tensor) {
    Entry& entry = seen_.at(tensor);
    if (entry.offset >= 0 || is_lasting(tensor) || !tensor->data) return;
    if (is_view(tensor)) {
      const ggml_tensor* whole = tensor->src[0];
      if (seen_.at(whole).offset < 0) return;
      entry.offset = seen_.at(whole).offset +
                     (static_cast<char*>(tensor->data) - static_cast<char*>(whole->data));
    } else {
      bytes_.resize(ggml_nbytes(tensor));
      ggml_backend_tensor_get(tensor, bytes_.data(), 0, bytes_.size());
      entry.offset = append(bytes_.data(), bytes_.size());
    }
    std::fprintf(graph_, "value %zu %lld\n", entry.id, entry.offset);
  }

  long long append(const void* data, size_t size) {
    if (std::fwrite(data, 1, size, values_) != size) stop("cannot write the capture: disk full?");
    return std::exchange(written_, written_ + static_cast<long long>(size));
  }

  std::FILE* graph_;
  std::FILE* values_;
  long long written_ = 0;
  std::vector<char> bytes_;
  std::unordered_map<const ggml_tensor*, Entry> seen_;
};

// These two are templates so that they compile with builds that lack a field.
template <class Options>
void allow_repacking(Options& options, bool allowed) {
  if constexpr (requires { options.use_extra_bufts; }) options.use_extra_bufts = allowed;
}

template <class Options>
void choose_attention(Options& options, int flash) {
  if constexpr (requires { options.flash_attn_type; }) {
    options.flash_attn_type = static_cast<decltype(options.flash_attn_type)>(flash);
  } else {
    options.flash_attn = flash > 0;
  }
}

llama_model* load(const char* path, llama_model_params options, bool may_repack = false) {
  static ggml_backend_dev_t no_devices[] = {nullptr};
  options.devices = no_devices;
  options.n_gpu_layers = 0;
  allow_repacking(options, may_repack);
  is_loading = true;
  llama_model* model = llama_model_load_from_file(path, options);
  is_loading = false;
  if (!model) std::exit(refused);
  return model;
}

void tokenize(const char* path, const char* text_file) {
  std::string text;
  std::FILE* file = std::fopen(text_file, "rb");
  if (!file) stop("cannot read the prompt");
  for (int byte = 0; (byte = std::fgetc(file)) != EOF;) text += static_cast<char>(byte);
  std::fclose(file);
  llama_model_params options = llama_model_default_params();
  options.vocab_only = true;
  const llama_vocab* vocabulary = llama_model_get_vocab(load(path, options));
  const int length = static_cast<int>(text.size()), room = 4 * length + 16;
  std::vector<llama_token> ids(room);
  const int count = llama_tokenize(vocabulary, text.data(), length, ids.data(), room, true, true);
  for (int index = 0; index < count; ++index) std::printf("%d\n", ids[index]);
}

llama_model_params with_narrow_window(const char* key) {
  static llama_model_kv_override overrides[2] = {};  // an empty key ends the list
  overrides[0].tag = LLAMA_KV_OVERRIDE_TYPE_INT;
  overrides[0].val_i64 = 1;
  std::snprintf(overrides[0].key, sizeof overrides[0].key, "%s", key);
  llama_model_params options = llama_model_default_params();
  options.kv_overrides = overrides;
  return options;
}

// The prompt at once, and then the other tokens one by one.
void decode(llama_model* model, const llama_context_params& options,
            const std::vector<llama_token>& tokens, Recorder& recorder) {
  llama_context* context = llama_init_from_model(model, options);
  if (!context) std::exit(refused);
  const size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  llama_batch batch = llama_batch_init(static_cast<int>(tokens.size()), 0, 1);
  for (size_t start = 0, count = options.n_batch; start < tokens.size();
       start += count, count = 1) {
    batch.n_tokens = static_cast<int>(count);
    for (size_t index = 0; index < count; ++index) {
      batch.token[index] = tokens[start + index];
      batch.pos[index] = static_cast<llama_pos>(start + index);
      batch.n_seq_id[index] = 1;
      batch.seq_id[index][0] = 0;
      batch.logits[index] = 1;
    }
    if (options.cb_eval) recorder.start_step(count);
    if (llama_decode(context, batch) != 0) stop("llama_decode failed");
    recorder.logits(options.cb_eval ? "logits" : "unobserved", llama_get_logits(context),
                    count * vocabulary);
  }
  llama_batch_free(batch);
  llama_free(context);
}

void run(const char* path, const std::vector<const char*>& arguments) {
  Recorder recorder(arguments.at(0));
  const auto number = [&](size_t index) { return std::stoi(arguments.at(index)); };
  // Repacked weights, and a run that nothing interrupts, hold the whole model in memory.
  const bool is_small = number(3) != 0;
  std::vector<llama_token> tokens;
  for (size_t index = 6; index < arguments.size(); ++index) tokens.push_back(number(index));

  llama_model* model = load(path, with_narrow_window(arguments.at(4)), is_small);
  recorder.fact("window", llama_model_n_swa(model));
  llama_context_params options = llama_context_default_params();
  options.n_ctx = tokens.size();
  options.n_batch = options.n_ubatch = number(5);
  options.n_threads = options.n_threads_batch = number(2);
  choose_attention(options, number(1));
  if (is_small) decode(model, options, tokens, recorder);
  options.cb_eval = Recorder::observe;
  options.cb_eval_user_data = &recorder;
  decode(model, options, tokens, recorder);
  recorder.finish();
}

}  // namespace

#ifdef __linux__
// llama.cpp asks for all of the file's pages as it maps it. This takes the place of the C library's
// mmap, so that they come only when they are read, and notes where they are.
extern "C" void* mmap(void* at, size_t size, int access, int flags, int file,
                      off_t offset) noexcept {
  static const auto original = reinterpret_cast<decltype(&mmap)>(dlsym(RTLD_NEXT, "mmap"));
  const bool is_model = is_loading && file >= 0 && access == PROT_READ && (flags & MAP_SHARED);
  void* start = original(at, size, access, is_model ? flags & ~MAP_POPULATE : flags, file, offset);
  if (is_model && start != MAP_FAILED && mapping_count < std::size(mappings)) {
    mappings[mapping_count++] = {start, size};
  }
  return start;
}

// llama.cpp unmaps the ends that it does not need, and other memory may then come to lie there.
extern "C" int munmap(void* at, size_t size) noexcept {
  static const auto original = reinterpret_cast<decltype(&munmap)>(dlsym(RTLD_NEXT, "munmap"));
  char* const from = static_cast<char*>(at);
  for (auto& [start, length] : mapped_files()) {
    char* const first = static_cast<char*>(start);
    if (from + size <= first || from >= first + length) continue;
    if (from > first) {
      length = from - first;
    } else {
      length = from + size < first + length ? first + length - (from + size) : 0;
      start = from + size;
    }
  }
  return original(at, size);
}
#endif

int main(int count, char** words) {
  if (count < 5) stop("see the head of capture.cpp for the arguments");
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  if (!ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU)) {
    ggml_backend_load_all_from_path(words[3]);
  }
  llama_backend_init();
  const std::string command = words[1];
  if (command == "tokenize") {
    tokenize(words[2], words[4]);
  } else if (command == "window") {
    std::printf("%d\n", llama_model_n_swa(load(words[2], with_narrow_window(words[4]))));
  } else {
    run(words[2], {words + 4, words + count});
  }
}
