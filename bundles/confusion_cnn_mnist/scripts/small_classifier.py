"""The bundle's own classifiers: a small one for images or feature vectors, and the paper's for MNIST."""

from collections.abc import Sequence

from torch import Tensor, nn

from multirater.bundle import Encoder, pad_to_multiple


class ImageFeatures(nn.Module):
    """Two convolutions a level, then each channel's mean."""

    def __init__(self, spatial_dims: int, in_channels: int, channels: Sequence[int]) -> None:
        super().__init__()
        self.encoder = Encoder(spatial_dims, in_channels, channels)
        self.divisor = 2 ** (len(channels) - 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = self.encoder(pad_to_multiple(image, [self.divisor] * (image.dim() - 2)))
        return levels[-1][0].flatten(1, -2).mean(dim=1)


class SmallClassifier(nn.Module):
    """A small CNN in 2D or 3D. With no spatial axes, one hidden layer on standardised features.

    Args:
        channels: the CNN's widths, with a pooling between each two.
        hidden, dropout: for feature vectors.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int] = (16, 48, 96),
        hidden: int = 256,
        dropout: float = 0.7,
    ) -> None:
        super().__init__()
        self.features: nn.Module
        if spatial_dims:
            self.features = ImageFeatures(spatial_dims, in_channels, channels)
        else:
            thinning = nn.Dropout(dropout * min(in_channels / 256, 1))  # each of a few features may be needed
            layers = thinning, nn.Linear(in_channels, hidden), nn.ReLU(), nn.Dropout(dropout)
            self.features = nn.Sequential(nn.BatchNorm1d(in_channels, affine=False), *layers)
        self.linear = nn.Linear(channels[-1] if spatial_dims else hidden, out_channels)

    def forward(self, image: Tensor) -> Tensor:
        return self.linear(self.features(image))


class PaperCNN(nn.Sequential):
    """Tanno et al.'s network for MNIST, with batch normalisation."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        layers: list[nn.Module] = []
        for before, after, pooled in ((in_channels, 32, False), (32, 32, True), (32, 64, False), (64, 64, True)):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
            if pooled:
                layers.append(nn.MaxPool2d(2))
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, out_channels))
