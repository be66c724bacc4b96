"""The building blocks of ONNX graphs, which know nothing of members or features."""
