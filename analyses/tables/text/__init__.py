"""What a cell of text means."""
