"""QUANet: text-prompted object counting (arXiv 2507.06679). Registers the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoProcessor

from .configuration_quanet import QUANetConfig
from .modeling_quanet import QUANetModel, QUANetOutput
from .processing_quanet import QUANetProcessor

AutoConfig.register(QUANetConfig.model_type, QUANetConfig)
AutoModel.register(QUANetConfig, QUANetModel)
AutoProcessor.register(QUANetConfig, QUANetProcessor)
# Saving then copies these files beside the weights, for `trust_remote_code=True`.
QUANetConfig.register_for_auto_class("AutoConfig")
QUANetModel.register_for_auto_class("AutoModel")
QUANetProcessor.register_for_auto_class("AutoProcessor")

__all__ = ["QUANetConfig", "QUANetModel", "QUANetOutput", "QUANetProcessor"]
