"""From a path to blocks of a DataFrame, and back."""
