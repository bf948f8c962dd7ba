"""DE-CLIP's crops and composed crowds."""
