"""Safer Hub defaults. Each model package has its own copy, since a package must stand alone."""

import shutil
from pathlib import Path
from typing import Any, Self

from transformers.dynamic_module_utils import custom_object_save, get_class_from_dynamic_module


class PrivateByDefault:
    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **options: object) -> str:
        """As in transformers, but a new repository is private unless `private=False`."""
        return super().push_to_hub(repo_id, private=private is not False, **options)  # type: ignore[misc]


class KeepsPipeline(PrivateByDefault):
    @classmethod
    def from_pretrained(cls, *arguments: object, **options: object) -> Self:
        """By default transformers would fetch GPU kernels from the Hub, and run them."""
        defaults = {"use_kernels": False, "attn_implementation": "sdpa"}
        return super().from_pretrained(*arguments, **defaults | options)  # type: ignore[misc]

    def save_pretrained(self: Any, save_directory: Any, *arguments: Any, **options: Any) -> None:
        """Also copy the pipeline's code, if this model runs from a package that was trusted."""
        if options.get("push_to_hub"):
            options.setdefault("private", True)
        super().save_pretrained(save_directory, *arguments, **options)  # type: ignore[misc]
        for weights in Path(save_directory).glob("model*.safetensors"):  # written as private files
            shutil.copymode(Path(save_directory, "config.json"), weights)
        if self.__module__.startswith("transformers_modules."):
            for task in getattr(self.config, "custom_pipelines", {}).values():
                pipeline = get_class_from_dynamic_module(task["impl"], self.name_or_path)
                custom_object_save(pipeline, save_directory)
