# The public names. Editors and type checkers read them here, and so does `__init__.py`.
from .cmc.encoder.config import CMCConfig as CMCConfig
from .cmc.encoder.model import CMCModel as CMCModel
from .cmc.pretraining.pretrain import pretrain as pretrain
from .data.load import load_dataset as load_dataset
from .encoders.frozen import FrozenEncoder as FrozenEncoder
from .encoders.image_text import ImageTextEncoder as ImageTextEncoder
from .engine.entry import probe as probe
from .engine.entry import retrieve as retrieve
from .engine.export import extract as extract
from .engine.monitor import ProbeMonitor as ProbeMonitor
from .engine.probe_callback import ProbeCallback as ProbeCallback
from .errors import InputError as InputError
from .findings import Finding as Finding
from .methods.logistic import fit_linear_probe as fit_linear_probe
from .metrics.contrastive import contrastive_accuracy as contrastive_accuracy
from .metrics.loading import load_metric as load_metric
from .metrics.trainer_hooks import trainer_metrics as trainer_metrics
from .models.attentive_probe import AttentiveProbe as AttentiveProbe
from .models.geometry.depth import DepthProbe as DepthProbe
from .models.geometry.normals import NormalsProbe as NormalsProbe
from .models.linear_probe import LinearProbe as LinearProbe
from .models.linear_probe import LinearProbeConfig as LinearProbeConfig
from .models.registration import register as register
from .models.segmentation.config import SegmentationProbeConfig as SegmentationProbeConfig
from .models.segmentation.model import SegmentationProbe as SegmentationProbe
from .models.trainer import LinearProbeTrainer as LinearProbeTrainer
from .report.compare.comparison import compare as compare
from .report.model_card import model_card_data as model_card_data
from .report.result import Result as Result
from .suites.sweep import sweep as sweep

__version__: str
