"""How many members train together, on how many devices and threads, and in how much memory."""

from collections.abc import Sequence
from typing import NamedTuple

import joblib
import psutil

from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.errors import InputError
from jaxunfold.reweighting.classifier import BLOCK
from jaxunfold.reweighting.replicas import CLOSURE, Member
from jaxunfold.reweighting.samples import Samples
from jaxunfold.training import mesh
from jaxunfold.training.devices import on_accelerator

# A CPU gains nothing from larger chunks, and one chunk keeps little more than one core busy.
_CPU_CHUNK = 4
_NUMBERS_A_ROW = 16  # That a member holds for each row of the two tables.


class Layout(NamedTuple):
    chunk_size: int  # Members, in equal parts on all devices.
    threads: int  # Chunks at a time.


def plan(config: ReweightingConfig, samples: Samples, members: Sequence[Member]) -> Layout:
    """Within `memory_gb` on each device.

    The chunks do not depend on the free memory or the number of cores, so a resume is exact.
    """
    room = max(1, int(config.memory_gb * 1e9 / _member_bytes(config, samples)))
    # One encoder fills a core's vector units by itself.
    on_cpu = 1 if _jet_length(config, samples) else _CPU_CHUNK
    each, devices = room if on_accelerator() else min(room, on_cpu), mesh.size()
    # The closure tests wait for other members, so they cannot share the only chunk with them.
    chunks = max(-(-len(members) // (each * devices)), 1 + (members[-1].family == CLOSURE))
    each = -(-len(members) // (chunks * devices))
    if on_accelerator() or devices > 1:
        return Layout(each * devices, 1)
    return Layout(each, min(joblib.cpu_count(), room // each))


def check_memory(config: ReweightingConfig, samples: Samples, members: int) -> None:
    """Refuse now a campaign whose result could not be held when it is done."""
    vectors = members + (config.iterations or config.max_iterations)
    needed = 4 * vectors * len(samples.kept) + _member_bytes(config, samples)
    if needed > (installed := psutil.virtual_memory().total):
        raise InputError(
            f"{members} replicas and their iterations on {len(samples.kept):,} events need "
            f"{needed / 1e9:.0f} GB, and this machine has {installed / 1e9:.0f} GB. Lower "
            "config.replicas, or give fewer simulated events."
        )


def _jet_length(config: ReweightingConfig, samples: Samples) -> float:
    """The mean number of constituents that a classifier reads of a jet, at the fuller level."""
    levels = samples.simulation.levels().values() if config.network.kind != "mlp" else ()
    return max((lv.jets.counts[lv.passed].mean() for lv in levels if lv.jets), default=0)


def _member_bytes(config: ReweightingConfig, samples: Samples) -> float:
    rows = samples.has_reco.sum() + samples.has_part.sum() + len(samples.weights.measured)
    batch = max(config.step1.batch_size, config.step2.batch_size)
    history = (config.iterations or config.max_iterations) * len(samples.has_reco)
    numbers = _NUMBERS_A_ROW * rows + history + 6 * max(batch, BLOCK) * sum(config.network.hidden)
    if length := _jet_length(config, samples):
        sizes = config.network.encoder
        width = sizes.width + 16 * sizes.channels * (config.network.kind != "transformer")
        activations = (sizes.encoder_blocks + 1) * (16 * width + 6 * sizes.heads * length)
        numbers += 3 * rows * sizes.width + batch * length * activations
    return 4 * float(numbers)
