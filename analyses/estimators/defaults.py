"""What "auto" means for a network, given the size of the data."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    rows: int
    columns: int
    images: bool

    @property
    def latent(self) -> int:
        """Generous, since a VAE switches off the dimensions that it does not need."""
        return max(1, min(self.columns, 32, self.rows // 10))

    @property
    def bottleneck(self) -> int:
        """Tight, since an autoencoder uses every dimension to copy its input."""
        return max(1, min(math.isqrt(self.columns), 32, self.rows - 1))

    @property
    def hidden(self) -> list[int]:
        if self.columns >= 256:
            return [400 if self.rows >= 5000 else 128]
        return [128, 128] if self.rows >= 5000 else [64, 64]

    @property
    def batch(self) -> int:
        return 256 if self.rows >= 20_000 and not self.images else 128

    @property
    def steps(self) -> int:
        per_root_row = 30 if self.columns >= 256 else 70
        return round(min(20_000, max(3000, per_root_row * math.sqrt(self.rows))))

    @property
    def learning_rate(self) -> float:
        return 8e-3 if self.images else 3e-3 if self.columns >= 256 else 5e-3
