"""Times subitize against the research code's procedures: python -m benchmarks DATA"""

import subitize  # noqa: F401  before PyTorch, whose threads it sets up
