"""The tasks of the vehicles study."""

import math
from typing import Annotated

from pydantic import Field, field_validator

from fedlark_core.config.section import Section
from fedlark_core.results import Count, Fraction
from fedlark_core.tasks import Task
from fedlark_core.trained_model import Blueprint

GALLERY_DIGITS = 40
GALLERY_POINTS = 600
MAX_PICTURE_SIDE = 100
Label = Annotated[str, Field(max_length=200)]


class MeasurePixels(Task):
    """Upload `moments`: each pixel's mean and variance over the training rows. Answer with the Classes."""


class Classes(Section):
    names: tuple[Label, ...] = Field(min_length=1, max_length=256)


class MeasureFit(Task):
    """Upload `fit`: the training loss and accuracy of each candidate model.

    Candidate i is `weights + mixes[i] @ directions`. Without those two tensors, `weights` is the only one.
    """

    blueprint: Blueprint


class MeasureGradient(Task):
    """Upload the `gradient` of the training loss at `weights`, and their `fit`: loss and accuracy."""

    blueprint: Blueprint


class ScoreHeldOut(Task):
    """Answer with the HeldOut score of `weights`. Any one node can, since its agent has the images."""

    blueprint: Blueprint
    pictures: bool


class Digit(Section):
    label: Label
    predicted: Label
    pixels: str = Field(max_length=2 * MAX_PICTURE_SIDE**2, pattern="^[0-9a-f]*$")
    """One byte a pixel, row by row, in hexadecimal."""

    @field_validator("pixels")
    @classmethod
    def _square(cls, pixels: str) -> str:
        if not pixels or 2 * math.isqrt(len(pixels) // 2) ** 2 != len(pixels):
            raise ValueError("the picture is not square")
        return pixels


class MapPoint(Section):
    label: Label
    predicted: Label
    x: float
    y: float


class Gallery(Section):
    """A random sample of the images that no vehicle holds."""

    digits: tuple[Digit, ...] = Field(max_length=GALLERY_DIGITS)
    points: tuple[MapPoint, ...] = Field(max_length=GALLERY_POINTS)
    """A t-SNE map of the images."""


class HeldOut(Section):
    accuracy: Fraction
    loss: float = Field(ge=0, le=1e6)
    images: Count
    shared_images: Count
    """Images that more than one vehicle holds."""
    gallery: Gallery | None = None
