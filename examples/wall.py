"""Push with a wall on the table: acdc train examples.wall:PushWithWall"""

import mujoco

from acdc_envs import FetchPush, Symmetry


class PushWithWall(FetchPush):
    symmetry = Symmetry()  # The wall is off the centre, so mirror images would be wrong.

    def edit_model(self, spec: mujoco.MjSpec) -> None:
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=[1.34, 0.82, 0.42],  # The table's top is at a height of 0.4 m.
            size=[0.06, 0.01, 0.02],
            rgba=[0.8, 0.4, 0.1, 1],
        )
