"""Personal models: the nodes train one small model together, then each adapts it to its own rows.

The shared model reads finely encoded columns and moves by Adam on the server, as in FedAdam, with a rate
that warms up and anneals. How far a node adapts it is decided on that node's validation rows.
"""
