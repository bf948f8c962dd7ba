"""Labelled photos: one schema, its readers, and the scenes that training makes from them."""
