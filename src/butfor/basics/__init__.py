"""What any layer may need, and what knows nothing of models: files, names, wrong calls and the progress bar."""
