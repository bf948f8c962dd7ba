"""QUANet: text-prompted object counting (arXiv 2507.06679). Registers the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoProcessor

from .configuration_quanet import QUANetConfig
from .modeling_quanet import QUANetModel, QUANetOutput
from .processing_quanet import QUANetProcessor

AutoConfig.register(QUANetConfig.model_type, QUANetConfig)
AutoModel.register(QUANetConfig, QUANetModel)
AutoProcessor.register(QUANetConfig, QUANetProcessor)

__all__ = ["QUANetConfig", "QUANetModel", "QUANetOutput", "QUANetProcessor"]
