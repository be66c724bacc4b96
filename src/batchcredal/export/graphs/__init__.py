"""Write classifiers and their preprocessing as ONNX graphs."""
