"""The settings of the vehicles study."""

from fedlark_core.config.section import Section


class VehiclesConfig(Section):
    """The vehicle count is `data.nodes`, and the labels of each are `data.classes_per_node`."""

    pictures: bool = True
    """Keep sample digits and a t-SNE map of the held-out images with the last method, for the report."""
