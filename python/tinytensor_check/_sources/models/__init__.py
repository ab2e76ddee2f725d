"""The model that an engine is meant to be, an ONNX file or a PyTorch module, as a graph of ops."""
