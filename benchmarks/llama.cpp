// Trains the model of llama.hpp.
#include "llama.hpp"

#include "harness.hpp"

int main(int argc, char** argv) { return bench::serve<std::int64_t>(argc, argv, llama::make); }
