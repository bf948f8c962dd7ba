"""QUANet's views, composed scenes and batches."""
