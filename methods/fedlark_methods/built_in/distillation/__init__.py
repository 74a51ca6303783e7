"""Distillation (Mohamed, Jameel and El Gamal, "Knowledge Distillation for Wireless Edge Learning").

Nodes upload rows once, the cloud trains a large teacher on them all, and each node distils it into a small
student of its own. Methods whose uploads are of the same kind share one upload and one teacher.
"""
