"""What a run returns: solutions, predictions, plots and files."""
