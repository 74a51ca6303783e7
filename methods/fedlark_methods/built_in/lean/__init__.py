"""lean: a good model for as little of the devices' energy as it can, with no tuning.

Bytes and passes cost about alike on a whole device, so it makes a few rounds, each of about one pass over a
node's rows and a bit a weight each way. The same nodes stay throughout, which lets the model travel as its
change and lets each node cancel its own drift. It stops when the validation loss has all but stopped falling.
"""
