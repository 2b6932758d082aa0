"""Axis labels of the observables that the package defines."""

import re

_PT = r"p_\mathrm{T}"
_LABELS = {
    "pt": (f"Jet ${_PT}$", "GeV"),
    "eta": (r"Jet $\eta$", ""),
    "phi": (r"Jet $\phi$", "rad"),
    "m": ("Jet mass", "GeV"),
    "n": ("Multiplicity", ""),
    "z_dyg": (r"Dynamical grooming $z$", ""),
    "theta_dyg": (r"Dynamical grooming $\theta$", ""),
    "kt_dyg": (r"Dynamical grooming $k_\mathrm{T}$", "GeV"),
    "pt_sd": (f"Soft-drop ${_PT}$", "GeV"),
    "m_sd": ("Soft-drop mass", "GeV"),
    "z_sd": (r"Soft-drop $z_\mathrm{g}$", ""),
    "pt_rsd": (f"Recursive soft-drop ${_PT}$", "GeV"),
    "n_rsd": ("Recursive soft-drop multiplicity", ""),
    "ln_rho": (r"Soft-drop $\ln\,\rho$", ""),
    "width": ("Jet width", ""),
    "eec": (r"EEC: $z = (1 - \cos\,\theta)\,/\,2$", ""),
    "constituent_ln_pt": (rf"Constituent $\ln\,({_PT}\,/\,p_\mathrm{{T,jet}})$", ""),
    "constituent_eta": (r"Constituent $\eta - \eta_\mathrm{jet}$", ""),
    "constituent_phi": (r"Constituent $\phi - \phi_\mathrm{jet}$", "rad"),
}
_AXES = {"": "", "_wta": ", winner-take-all axes", "_onepass": ", one-pass axes"}
STAGE = "stage_"


def describe(name: str) -> tuple[str, str] | None:
    """A mathtext label and a unit, or None for a name that is the user's own."""
    if match := re.fullmatch(r"tau([1-9]{1,2})(|_wta|_onepass)", name):
        return rf"$\tau_{{{match[1]}}}${_AXES[match[2]]}", ""
    if name.startswith(STAGE) and name.removeprefix(STAGE) in _LABELS:
        label, unit = _LABELS[name.removeprefix(STAGE)]
        return f"{label} from the jet stage", unit
    return _LABELS.get(name)


def axis_title(name: str) -> str:
    """With its unit, for matplotlib. A user's name stays plain text."""
    label, unit = describe(name) or (name.replace("$", r"\$"), "")
    return f"{label} [{unit}]" if unit else label
