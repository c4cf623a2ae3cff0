"""ResNet-50 and VGG16 on ImageNet, as torchvision defines them."""

from collections.abc import Iterator

from trainbed.workloads.models.architecture import Architecture, Efficiency, Module, linear, norm

IMAGE_SIDE = 224
CLASSES = 1000
RESNET_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # a bottleneck's width, and how many there are
RESNET_EXPANSION = 4
VGG_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels, and convolutions before each pooling
VGG_WIDTH = 4096

_SAMPLE = f"{IMAGE_SIDE} x {IMAGE_SIDE} images"
_BATCH = 32


def resnet50() -> Architecture:
    # On tensor cores its many normalisations, which count for no operations, take most of the time.
    return Architecture("resnet50", tuple(_resnet_modules()), _SAMPLE, _BATCH, "sgd", Efficiency(0.5, 0.15))


def vgg16(normalised: bool = False) -> Architecture:
    # cuDNN does a 3 x 3 convolution in fewer operations than are counted here.
    name = "vgg16-bn" if normalised else "vgg16"
    return Architecture(name, tuple(_vgg_modules(normalised)), _SAMPLE, _BATCH, "sgd", Efficiency(1.0, 0.3))


def _convolution(name: str, inputs: int, outputs: int, kernel: int, side: int, bias: bool = False) -> Module:
    """`side` is the output's."""
    shapes: dict[str, tuple[int, ...]] = {"weight": (outputs, inputs, kernel, kernel)}
    if bias:
        shapes["bias"] = (outputs,)
    return Module(name, shapes, 2 * outputs * inputs * kernel**2 * side**2, outputs * side**2)


def _resnet_modules() -> Iterator[Module]:
    def normalised(names: tuple[str, str], inputs: int, outputs: int, kernel: int, side: int) -> Iterator[Module]:
        yield _convolution(names[0], inputs, outputs, kernel, side)
        yield norm(names[1], outputs, side**2)

    channels, side = 64, IMAGE_SIDE // 4
    yield from normalised(("conv1", "bn1"), 3, channels, 7, IMAGE_SIDE // 2)
    for stage, (width, blocks) in enumerate(RESNET_STAGES, start=1):
        for block in range(blocks):
            at, wide = f"layer{stage}.{block}", RESNET_EXPANSION * width
            yield from normalised((f"{at}.conv1", f"{at}.bn1"), channels, width, 1, side)
            side //= 2 if stage > 1 and block == 0 else 1
            yield from normalised((f"{at}.conv2", f"{at}.bn2"), width, width, 3, side)
            yield from normalised((f"{at}.conv3", f"{at}.bn3"), width, wide, 1, side)
            if block == 0:
                yield from normalised((f"{at}.downsample.0", f"{at}.downsample.1"), channels, wide, 1, side)
            channels = wide
    yield linear("fc", channels, CLASSES)


def _vgg_modules(normalised: bool) -> Iterator[Module]:
    channels, side, position = 3, IMAGE_SIDE, 0  # activations and poolings have positions too
    for width, convolutions in VGG_STAGES:
        for _ in range(convolutions):
            yield _convolution(f"features.{position}", channels, width, 3, side, bias=True)
            if normalised:
                yield norm(f"features.{position + 1}", width, side**2)
            channels, position = width, position + (3 if normalised else 2)
        side, position = side // 2, position + 1
    yield linear("classifier.0", channels * side**2, VGG_WIDTH)
    yield linear("classifier.3", VGG_WIDTH, VGG_WIDTH)
    yield linear("classifier.6", VGG_WIDTH, CLASSES)
