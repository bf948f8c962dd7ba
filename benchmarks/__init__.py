"""Times subitize against the research code's procedures: python -m benchmarks DATA"""
