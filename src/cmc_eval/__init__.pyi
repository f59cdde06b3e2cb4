# The public names. Editors and type checkers read them here, and so does `__init__.py`.
from .encoders.cmc.config import CMCConfig as CMCConfig
from .encoders.cmc.model import CMCModel as CMCModel
from .encoders.frozen import FrozenEncoder as FrozenEncoder
from .encoders.image_text import ImageTextEncoder as ImageTextEncoder
from .errors import InputError as InputError
from .evaluation.checkpoint_sweep import sweep as sweep
from .evaluation.entry import probe as probe
from .evaluation.entry import retrieve as retrieve
from .evaluation.export import extract as extract
from .findings import Finding as Finding
from .loaders.load import load_dataset as load_dataset
from .methods.logistic import fit_linear_probe as fit_linear_probe
from .metrics.contrastive import contrastive_accuracy as contrastive_accuracy
from .metrics.loading import load_metric as load_metric
from .metrics.trainer_hooks import trainer_metrics as trainer_metrics
from .pretraining.monitor import ProbeMonitor as ProbeMonitor
from .pretraining.pretrain import pretrain as pretrain
from .pretraining.probe_callback import ProbeCallback as ProbeCallback
from .probes.attentive_probe import AttentiveProbe as AttentiveProbe
from .probes.geometry.depth import DepthProbe as DepthProbe
from .probes.geometry.normals import NormalsProbe as NormalsProbe
from .probes.linear_probe import LinearProbe as LinearProbe
from .probes.linear_probe import LinearProbeConfig as LinearProbeConfig
from .probes.registration import register as register
from .probes.segmentation.config import SegmentationProbeConfig as SegmentationProbeConfig
from .probes.segmentation.model import SegmentationProbe as SegmentationProbe
from .probes.trainer import LinearProbeTrainer as LinearProbeTrainer
from .results.compare.comparison import compare as compare
from .results.model_card import model_card_data as model_card_data
from .results.result import Result as Result

__version__: str
