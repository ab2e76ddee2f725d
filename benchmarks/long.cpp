// Trains the model of llama.hpp on one long sequence.
#include "harness.hpp"
#include "llama.hpp"

int main(int argc, char** argv) { return bench::serve<std::int64_t>(argc, argv, llama::make); }
