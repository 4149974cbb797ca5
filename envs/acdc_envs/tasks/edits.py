"""What `edit_model` adds to a stock model: marking it, and finding what it may touch."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mujoco
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.plugins.locations import explain

Edit = Callable[[mujoco.MjSpec], None]
_KINDS = ("bodies", "geoms", "joints", "sites", "sensors", "tendons", "cameras")
# In an element's `info`, which MuJoCo quotes in its errors.
_STOCK, _ADDED = "in the stock model", "added by edit_model"


def edited(spec: mujoco.MjSpec, edit: Edit | None) -> mujoco.MjSpec:
    """Return `spec` after any `edit`, with a name and a mark on each element that it added."""
    if edit is None:
        return spec
    for element in _elements(spec):
        element.info = _STOCK
    try:
        edit(spec)
        for number, element in enumerate(_elements(spec)):
            if element.info != _STOCK:
                element.name, element.info = element.name or f"unnamed {number}", _ADDED
        spec.compile()
    except Exception as error:  # It comes from the user's code, which may raise anything.
        raise UsageError(f"edit_model gives no valid model. {explain(error)}") from error
    return spec


def is_added(element: Any) -> bool:
    """Say whether an edit added this body, geom, joint, site, sensor, tendon or camera."""
    return element.info == _ADDED


def new_contacts(spec: mujoco.MjSpec, solids: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each pair that MuJoCo would collide: an added geom, with another or with a solid."""
    if not (added := [geom.name for geom in spec.geoms if is_added(geom)]):
        return
    model = spec.compile()
    declared = [{pair.geomname1, pair.geomname2} for pair in spec.pairs]
    for names in (*itertools.product(solids, added), *itertools.combinations(added, 2)):
        if {*names} not in declared and _may_touch(model, [model.geom(one).id for one in names]):
            yield names


def _may_touch(model: mujoco.MjModel, geoms: list[int]) -> bool:
    """MuJoCo's filters: the bit masks, exclusions, and bodies that are one or share a joint."""
    bodies = np.sort(model.geom_bodyid[geoms])
    welds = model.body_weldid[bodies]
    moves, parents = model.body_dofnum[welds] > 0, model.body_weldid[model.body_parentid[welds]]
    are_kin = welds[0] == welds[1] or (moves.all() and (parents == welds[::-1]).any())
    is_excluded = (bodies[0] << 16) + bodies[1] in model.exclude_signature
    masks = model.geom_contype[geoms] & model.geom_conaffinity[geoms[::-1]]
    return masks.any() and moves.any() and not (are_kin or is_excluded)


def _elements(spec: mujoco.MjSpec) -> list[Any]:
    return [element for kind in _KINDS for element in getattr(spec, kind)]
