"""DE-CLIP: crowd counting that trains without labels. Registers the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoProcessor

from .configuration_declip import DECLIPConfig
from .modeling_declip import DECLIPModel, DECLIPOutput
from .processing_declip import DECLIPProcessor

AutoConfig.register(DECLIPConfig.model_type, DECLIPConfig)
AutoModel.register(DECLIPConfig, DECLIPModel)
AutoProcessor.register(DECLIPConfig, DECLIPProcessor)
# Saving then copies these files beside the weights, for `trust_remote_code=True`.
DECLIPConfig.register_for_auto_class("AutoConfig")
DECLIPModel.register_for_auto_class("AutoModel")
DECLIPProcessor.register_for_auto_class("AutoProcessor")

__all__ = ["DECLIPConfig", "DECLIPModel", "DECLIPOutput", "DECLIPProcessor"]
