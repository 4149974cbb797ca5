"""Goal-conditioned reinforcement learning with ACDC replay."""

import time

import lazy_loader

__version__ = "0.1.0"
_LOADED = time.time()  # A file that changed after this may differ from the code that runs.
# The names in `__init__.pyi` are imported on first use: their dependencies take seconds to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
