"""Fitted estimators in, model directories out. The only user of scikit-learn."""
