"""A GGUF file, and what llama.cpp computes from it, against the Hugging Face model."""
