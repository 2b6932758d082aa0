"""What depends on the machine: the compilation cache and the precision."""

import jax
import jax.numpy as jnp
import platformdirs
from jax.typing import DTypeLike


def enable_compilation_cache() -> None:
    """Keep compiled programs between runs, unless JAX_COMPILATION_CACHE_DIR already says where."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxunfold"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def compute_dtype(precision: str, tolerant: bool) -> DTypeLike:
    """The type of a network's inner matrix products. `auto` is bfloat16 where that is fast, if
    the network is `tolerant` of it."""
    if precision == "auto":
        # NVIDIA GPUs before Ampere, such as Colab's T4, only emulate it.
        generation = getattr(jax.local_devices()[0], "compute_capability", "").split(".")[0]
        fast = on_accelerator() and generation not in ("6", "7")
        return jnp.bfloat16 if fast and tolerant else jnp.float32
    return jnp.dtype(precision)
