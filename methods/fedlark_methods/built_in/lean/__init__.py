"""lean: a good model for as little of the devices' energy as it can, with no tuning.

Bytes and passes cost about alike on a whole device, so a node's round is about one pass over its rows at
most, and under a bit a weight up. In a small fleet the same nodes stay throughout, which lets the model
travel as its change and lets each node cancel its own drift. In a large one they take turns. It stops when
the validation loss has all but stopped falling.
"""
