"""Training: one loop, and for each model a task that builds it and its batches."""
