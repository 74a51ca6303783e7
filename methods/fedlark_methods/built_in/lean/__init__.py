"""lean: reach a training target by the deadline, planning from the measured rate of progress.

A round has one packed upload a vehicle. The vehicles then report the loss of the model as it was, moved by
their mean update, and moved with momentum too; the best is kept, so a step that was too long does no harm.
Drift is cancelled as in SCAFFOLD (Karimireddy et al., ICML 2020), which needs no upload of its own.
"""
