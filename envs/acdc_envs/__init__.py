"""Goal-conditioned robot tasks as pure JAX functions, on native MuJoCo or MJX."""

import lazy_loader

from acdc_envs.adapters import gymnasium_ids
from acdc_envs.machine import platforms

# The names in `__init__.pyi` are imported on first use, so that a command starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium_ids.register()
platforms.keep_the_cpu()
