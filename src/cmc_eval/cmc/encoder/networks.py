"""The networks that encode one view. Parameters carry the names that the CMC authors' checkpoints use."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, Bottleneck

from cmc_eval.encoders.pooling import pooled_to


@dataclass(frozen=True)
class NetworkShape:
    in_channels: int
    width: float
    embedding_size: int
    stem_channels: int

    def scaled(self, channels: int) -> int:
        return max(1, round(channels * self.width))


class ViewNetwork(nn.Module):
    memory_format = torch.channels_last

    def maps(self, view: Tensor) -> Iterator[Tensor]:
        """Yield each layer's feature map, shallow to deep. A layer runs only when it is asked for."""
        raise NotImplementedError

    def project(self, last_map: Tensor) -> Tensor:
        """Return the embedding, before it is scaled to unit length."""
        return self.get_submodule("fc")(last_map.mean(dim=(2, 3)))


class ConvolutionShape(NamedTuple):
    channels: int  # at width 1
    kernel: int = 3
    stride: int = 1
    padding: int = 1


def _conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]


class AlexNet(ViewNetwork):
    def __init__(self, shape: NetworkShape, *, blocks: tuple[ConvolutionShape, ...], last_side: int) -> None:
        super().__init__()
        self.last_side = last_side
        inputs = shape.in_channels
        for number, block in enumerate(blocks, start=1):
            outputs = shape.scaled(block.channels)
            modules = _conv_block(inputs, outputs, block.kernel, block.stride, block.padding)
            if number in (1, 2, 5):
                modules.append(nn.MaxPool2d(3, 2))
            self.add_module(f"conv_block_{number}", nn.Sequential(*modules))
            inputs = outputs
        if shape.embedding_size:
            hidden = shape.scaled(2048)
            self.fc6 = nn.Sequential(nn.Linear(inputs * last_side**2, hidden), nn.BatchNorm1d(hidden), nn.ReLU(True))
            self.fc7 = nn.Sequential(nn.Linear(hidden, hidden), nn.BatchNorm1d(hidden), nn.ReLU(True))
            self.fc8 = nn.Sequential(nn.Linear(hidden, shape.embedding_size))

    def maps(self, view: Tensor) -> Iterator[Tensor]:
        for number in range(1, 6):
            view = self.get_submodule(f"conv_block_{number}")(view)
            yield view

    def project(self, last_map: Tensor) -> Tensor:
        if last_map.shape[-2:] != (self.last_side, self.last_side):
            last_map = pooled_to(last_map, self.last_side)
        return self.fc8(self.fc7(self.fc6(last_map.flatten(1))))


class ResNet(ViewNetwork):
    def __init__(self, shape: NetworkShape, *, block: type[BasicBlock | Bottleneck], depths: tuple[int, ...]) -> None:
        super().__init__()
        if shape.scaled(64) < 16:
            # On a CPU, torch 2.14 corrupts memory in the backward pass of a strided 1 x 1 convolution whose
            # channels-last input is narrower than a vector register.
            self.memory_format = torch.contiguous_format
        inputs = shape.stem_channels
        self.conv1 = nn.Conv2d(shape.in_channels, inputs, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(inputs)
        for stage, depth in enumerate(depths):
            planes = shape.scaled(64) * 2**stage
            outputs = planes * block.expansion
            stride = 1 if stage == 0 else 2
            shortcut = None
            if stride != 1 or inputs != outputs:
                shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
            blocks = [block(inputs, planes, stride, shortcut)]
            for _ in range(depth - 1):
                blocks.append(block(outputs, planes))
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
            inputs = outputs
        if shape.embedding_size:
            self.fc = nn.Linear(inputs, shape.embedding_size)

    def maps(self, view: Tensor) -> Iterator[Tensor]:
        view = functional.max_pool2d(self.bn1(self.conv1(view)).relu_(), 3, 2, 1)
        yield view
        for stage in range(1, 5):
            view = self.get_submodule(f"layer{stage}")(view)
            yield view


class UNetEncoder(ViewNetwork):
    """A U-Net's contracting half: five pairs of convolutions, with the map halved between them."""

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        inputs = shape.in_channels
        for level in range(5):
            outputs = shape.scaled(64) * 2**level
            modules = _conv_block(inputs, outputs) + _conv_block(outputs, outputs)
            if level > 0:
                modules.insert(0, nn.MaxPool2d(2))
            self.levels.append(nn.Sequential(*modules))
            inputs = outputs
        if shape.embedding_size:
            self.fc = nn.Linear(inputs, shape.embedding_size)

    def maps(self, view: Tensor) -> Iterator[Tensor]:
        for level in self.levels:
            view = level(view)
            yield view


@dataclass(frozen=True)
class Architecture:
    build: Callable[[NetworkShape], ViewNetwork]
    layers: tuple[str, ...]
    image_size: int
    smallest_image: int
    pools_by_max: bool = False
    min_crop_area: float = 0.08
    authors_grid_sides: tuple[int, ...] | None = None  # of each layer's pooled map, at 224 pixels


def _resnet(block: type[BasicBlock | Bottleneck], depths: tuple[int, ...]) -> Architecture:
    return Architecture(
        build=functools.partial(ResNet, block=block, depths=depths),
        layers=("stem", "stage1", "stage2", "stage3", "stage4"),
        image_size=224,
        smallest_image=32,
        authors_grid_sides=(8, 6, 4, 3, 7) if block is Bottleneck else None,
    )


_ALEXNET_LAYERS = ("conv1", "conv2", "conv3", "conv4", "conv5")
_ALEXNET_BLOCKS = (
    ConvolutionShape(48, kernel=11, stride=4, padding=2),
    ConvolutionShape(128, kernel=5, padding=2),
    ConvolutionShape(192),
    ConvolutionShape(192),
    ConvolutionShape(128),
)
_SMALL_ALEXNET_BLOCKS = tuple(ConvolutionShape(channels) for channels in (48, 96, 192, 192, 96))

ARCHITECTURES = {
    "alexnet": Architecture(
        build=functools.partial(AlexNet, blocks=_ALEXNET_BLOCKS, last_side=6),
        layers=_ALEXNET_LAYERS,
        image_size=224,
        smallest_image=63,
        pools_by_max=True,
        min_crop_area=0.2,
        authors_grid_sides=(10, 6, 5, 5, 6),
    ),
    "small_alexnet": Architecture(
        build=functools.partial(AlexNet, blocks=_SMALL_ALEXNET_BLOCKS, last_side=7),
        layers=_ALEXNET_LAYERS,
        image_size=64,
        smallest_image=15,
        pools_by_max=True,
        min_crop_area=0.2,
    ),
    "resnet18": _resnet(BasicBlock, (2, 2, 2, 2)),
    "resnet50": _resnet(Bottleneck, (3, 4, 6, 3)),
    "resnet101": _resnet(Bottleneck, (3, 4, 23, 3)),
    "unet": Architecture(
        build=UNetEncoder, layers=("down1", "down2", "down3", "down4", "down5"), image_size=128, smallest_image=16
    ),
}
