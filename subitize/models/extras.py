"""Names the install command for a library that only one side job needs."""

from importlib.util import find_spec


def require(module: str, extra: str, job: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f'{job} needs {module}. In the project\'s folder, run: pip install ".[{extra}]"'
        )
