"""Pictures of answers. Each module loads Matplotlib, so import them only when a picture is wanted."""
