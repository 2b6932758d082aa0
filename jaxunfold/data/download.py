"""EnergyFlow's Z+jets files by name: `energyflow:Pythia26`, or `energyflow:Herwig:0-3`."""

import logging
import os
import re
from pathlib import Path

import pooch
import requests
from filelock import FileLock

from jaxunfold.errors import InputError

GENERATORS = ("Pythia21", "Pythia25", "Pythia26", "Herwig")
FILES = 17
URL = "https://zenodo.org/record/3548091/files/"
CACHE = "~/.energyflow/datasets/ZjetsDelphes"  # EnergyFlow's own, so that neither fetches twice.
CHECKSUMS = Path(__file__).with_name("energyflow.sha256")
log = logging.getLogger(__name__)


def fetch(name: str) -> list[Path]:
    """The files, downloaded unless they are in the cache with the right checksum."""
    files = _file_names(name)
    url = os.environ.get("JAXUNFOLD_ENERGYFLOW_URL", URL).rstrip("/") + "/"
    store = pooch.create(Path(CACHE).expanduser(), url, env="JAXUNFOLD_ENERGYFLOW_CACHE")
    store.load_registry(CHECKSUMS)
    store.abspath.mkdir(parents=True, exist_ok=True)
    pooch.get_logger().setLevel(logging.WARNING)
    paths = []
    for file in files:
        try:
            with FileLock(store.abspath / f".{file}.lock"):  # Jobs of a sweep share the cache.
                paths.append(Path(store.fetch(file, downloader=_resume)))
        except requests.RequestException as error:
            raise InputError(
                f"cannot download {url}{file} ({type(error).__name__}). Run again to resume, or "
                f"put the file in {store.abspath}."
            ) from None
        except ValueError:
            raise InputError(
                f"{url}{file} arrived with the wrong checksum and was deleted. Run again."
            ) from None
    return paths


def _file_names(name: str) -> list[str]:
    found = re.fullmatch(r"energyflow:(\w+)(?::(\d+)(?:-(\d+))?)?", name, re.IGNORECASE)
    if found:
        generator = found[1].capitalize()
        numbers = range(int(found[2] or 0), int(found[3] or found[2] or FILES - 1) + 1)
        if generator in GENERATORS and numbers and numbers[-1] < FILES:
            return [f"{generator}_Zjet_pTZ-200GeV_{number}.npz" for number in numbers]
    raise InputError(
        f"there is no sample {name}. Name one of {', '.join(GENERATORS)} and, for fewer than all "
        f"its files, numbers from 0 to {FILES - 1}: energyflow:Pythia26:0-3."
    )


def _resume(url: str, output: str, store: pooch.Pooch) -> None:
    """pooch starts a broken download again; this continues it."""
    partial = store.abspath / f"{url.rpartition('/')[2]}.part"
    done = partial.stat().st_size if partial.exists() else 0
    log.info("Downloading %s", url)
    headers = {"Range": f"bytes={done}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        if response.status_code != requests.codes.range_not_satisfiable:  # Else it is all here.
            response.raise_for_status()
            continues = response.status_code == requests.codes.partial_content
            with partial.open("ab" if continues else "wb") as file:
                file.writelines(response.iter_content(1 << 14))
    partial.replace(output)
