"""Training whose upload is compressed."""

from pydantic import Field

from fedlark_core.tasks.basic import Train


class TrainPacked(Train):
    """As `Train`, but `update` is packed by a Quantizer. What that loses joins the node's next update."""

    bits: float = Field(gt=0, le=8)
