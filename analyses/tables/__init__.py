"""From a file to a DataFrame to typed, scaled tensors, and back."""
