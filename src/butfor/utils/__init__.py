"""What any package may need, and what knows nothing of models: errors, files, names, backends and workers."""
