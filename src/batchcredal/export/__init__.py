"""Export fitted estimators and ONNX files as model directories. No other package imports scikit-learn."""
