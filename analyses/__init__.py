"""What a user runs: tables, estimators, comparisons and reports."""
