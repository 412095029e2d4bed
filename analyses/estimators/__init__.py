"""The public estimators. They assemble parts and call inference."""
