"""Soft drop, recursive soft drop and dynamical grooming, by walking all jets' trees in step."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxunfold.physics.clustering import Tree
from jaxunfold.physics.kinematics import wrap

Z_CUT = 0.1

Columns = dict[str, Float[np.ndarray, " jets"]]


class _Splittings(NamedTuple):
    harder: Int[np.ndarray, " nodes"]
    softer: Int[np.ndarray, " nodes"]
    z: Float[np.ndarray, " nodes"]


def _split(tree: Tree, nodes: Int[np.ndarray, " nodes"]) -> _Splittings:
    left, right = tree.left[nodes], tree.right[nodes]
    left_pt, right_pt = tree.pt[left], tree.pt[right]
    harder = np.where(left_pt >= right_pt, left, right)
    z = np.minimum(left_pt, right_pt) / (left_pt + right_pt)
    return _Splittings(harder, left + right - harder, z)


def soft_drop(tree: Tree) -> Columns:
    """Follow the harder branch to the first splitting with z > Z_CUT (β = 0)."""
    node, z = tree.roots.copy(), np.zeros(len(tree.roots))
    jet = np.arange(len(node))
    while len(jet := jet[tree.left[node[jet]] >= 0]):
        split = _split(tree, node[jet])
        passes = split.z > Z_CUT
        z[jet[passes]] = split.z[passes]
        jet = jet[~passes]
        node[jet] = split.harder[~passes]
    return {"pt_sd": tree.pt[node], "m_sd": tree.nodes.take(node).mass(), "z_sd": z}


def recursive_soft_drop(tree: Tree) -> Columns:
    """Drop the softer branch of every splitting that fails, on all branches and to any depth."""
    node, jet = tree.roots, np.arange(len(tree.roots))
    survivors, owners = [], []
    while len(node):
        is_leaf = tree.left[node] < 0
        survivors.append(node[is_leaf])
        owners.append(jet[is_leaf])
        split, jet = _split(tree, node[~is_leaf]), jet[~is_leaf]
        passes = split.z > Z_CUT
        node = np.concatenate([split.harder, split.softer[passes]])
        jet = np.concatenate([jet, jet[passes]])
    kept, owner = np.concatenate(survivors), np.concatenate(owners)
    px, py = np.bincount(owner, tree.nodes.px[kept]), np.bincount(owner, tree.nodes.py[kept])
    return {"pt_rsd": np.hypot(px, py), "n_rsd": np.bincount(owner).astype(np.float64)}


def dynamical_grooming(tree: Tree) -> Columns:
    """The harder branch's splitting with the largest z (1 − z) pT ΔR; zeros without any."""
    hardest, z, theta = np.zeros((3, len(tree.roots)))
    node, jet = tree.roots, np.arange(len(tree.roots))
    while (splits := tree.left[node] >= 0).any():
        node, jet = node[splits], jet[splits]
        split = _split(tree, node)
        harder, softer = tree.nodes.take(split.harder), tree.nodes.take(split.softer)
        rapidity, phi = harder.rapidity() - softer.rapidity(), wrap(harder.phi() - softer.phi())
        angle = np.sqrt(rapidity**2 + phi**2)
        hardness = split.z * (1 - split.z) * tree.pt[node] * angle
        wins = hardness > hardest[jet]
        won = jet[wins]
        hardest[won], z[won], theta[won] = hardness[wins], split.z[wins], angle[wins]
        node = split.harder
    return {"z_dyg": z, "theta_dyg": theta, "kt_dyg": z * theta * tree.pt[tree.roots]}
