"""The built-in models, the registry of models, and the flat weight vector that stands for one."""
