"""The model directory, feature binding and member inference. The only user of onnxruntime."""
