"""A Hugging Face language model as the reference: its modules, weights and tokenizer."""
