"""Reading boosted models from each library into one form. Only scikit-learn is ever imported here."""
