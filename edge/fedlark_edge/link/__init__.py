"""Link adaptation: a model of a link that is learned from logs, and the controller that acts on it.

Learning takes `survey`, `examples`, `training` and `calibration`, in that order. Acting takes `controller`.
"""
