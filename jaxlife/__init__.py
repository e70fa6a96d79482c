"""Game of Life and Snake agents, trained end to end on one accelerator with JAX."""

import lazy_loader

# The names in __init__.pyi load on first use: importing gymnax takes seconds and starts JAX's
# backend, after which `jax.distributed` refuses to start.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
