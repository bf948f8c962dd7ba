"""Count whatever you name in a photo, and see where."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .counting.pipeline import ObjectCountingPipeline

__version__ = "0.1.0"
__all__ = ["load"]

# On Linux, PyTorch's threads wait for each other by spinning. Beside one busy program, the default
# spin makes a count ten times slower. OpenMP reads this once, when PyTorch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def load(
    model: str | os.PathLike[str] = "quanet", device: str | None = None, exact: bool = False
) -> ObjectCountingPipeline:
    """Load a counter: a shipped model's name, a model folder or a Hub id.

    It runs on a CUDA GPU where there is one, unless `device` says otherwise, and in the fastest
    arithmetic there, unless `exact` asks for float32. No code from the folder or repository is run.
    """
    from .models.loading import load_counter  # imports torch, which `import subitize` should not

    return load_counter(str(model), device, exact, ready=True)
