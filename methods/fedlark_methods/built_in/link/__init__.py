"""Link adaptation: learns from logs how likely each MCS is to fail, for `fedlark.LinkController` to act on.

`method` is the cloud's side, `learning` the nodes', and `scoring` both sides of the figures.
"""
