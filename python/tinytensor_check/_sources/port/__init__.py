"""Compares any engine's trace with an ONNX file or a PyTorch module (docs/porting-a-model.md).

The copy of the checker that generate_test writes leaves this folder out.
"""
