"""The networks that encode one view. Parameters carry the names that the CMC authors' checkpoints use."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
        """Each layer's feature map, shallow to deep. A layer runs only when it is asked for."""
        raise NotImplementedError

    def project(self, last_map: Tensor) -> Tensor:
        """The embedding, before it is scaled to unit length."""
        return self.get_submodule("fc")(last_map.mean(dim=(2, 3)))


def _conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]


class AlexNet(ViewNetwork):
    def __init__(self, shape: NetworkShape, *, blocks: tuple[tuple[int, int, int, int], ...], last_side: int) -> None:
        super().__init__()
        self.last_side = last_side
        inputs = shape.in_channels
        for number, (channels, *geometry) in enumerate(blocks, start=1):
            pooling = [nn.MaxPool2d(3, 2)] if number in (1, 2, 5) else []
            block = nn.Sequential(*_conv_block(inputs, shape.scaled(channels), *geometry), *pooling)
            self.add_module(f"conv_block_{number}", block)
            inputs = shape.scaled(channels)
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
            outputs, stride = planes * block.expansion, 2 if stage else 1
            shortcut = None
            if stride != 1 or inputs != outputs:
                shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
            blocks = [block(inputs, planes, stride, shortcut), *(block(outputs, planes) for _ in range(depth - 1))]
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
            pooling = [nn.MaxPool2d(2)] if level else []
            self.levels.append(nn.Sequential(*pooling, *_conv_block(inputs, outputs), *_conv_block(outputs, outputs)))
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
    authors_grids: tuple[int, ...] | None = None  # the side of each layer's pooled map at 224 px


def _alexnet(blocks: tuple[tuple[int, int, int, int], ...], last_side: int) -> Callable[[NetworkShape], ViewNetwork]:
    return functools.partial(AlexNet, blocks=blocks, last_side=last_side)


def _resnet(block: type[BasicBlock | Bottleneck], depths: tuple[int, ...]) -> Architecture:
    layers = ("stem", "stage1", "stage2", "stage3", "stage4")
    grids = (8, 6, 4, 3, 7) if block is Bottleneck else None
    return Architecture(functools.partial(ResNet, block=block, depths=depths), layers, 224, 32, authors_grids=grids)


_CONVS = ("conv1", "conv2", "conv3", "conv4", "conv5")
# Channels, kernel, stride and padding.
_ALEXNET_BLOCKS = ((48, 11, 4, 2), (128, 5, 1, 2), (192, 3, 1, 1), (192, 3, 1, 1), (128, 3, 1, 1))
_SMALL_ALEXNET_BLOCKS = tuple((channels, 3, 1, 1) for channels in (48, 96, 192, 192, 96))

ARCHITECTURES = {
    "alexnet": Architecture(_alexnet(_ALEXNET_BLOCKS, 6), _CONVS, 224, 63, True, 0.2, (10, 6, 5, 5, 6)),
    "small_alexnet": Architecture(_alexnet(_SMALL_ALEXNET_BLOCKS, 7), _CONVS, 64, 15, True, 0.2),
    "resnet18": _resnet(BasicBlock, (2, 2, 2, 2)),
    "resnet50": _resnet(Bottleneck, (3, 4, 6, 3)),
    "resnet101": _resnet(Bottleneck, (3, 4, 23, 3)),
    "unet": Architecture(UNetEncoder, ("down1", "down2", "down3", "down4", "down5"), 128, 16),
}
