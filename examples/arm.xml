<mujoco model="arm">
  <option timestep="0.005" integrator="implicitfast" iterations="10" ls_iterations="8"/>
  <compiler angle="radian"/>
  <visual><headlight ambient="0.4 0.4 0.4"/></visual>

  <!-- Nothing collides but the pair below, which keeps a step cheap on every backend. -->
  <default><geom contype="0" conaffinity="0" rgba="0.3 0.45 0.7 1"/></default>

  <worldbody>
    <geom name="table" type="plane" size="0.8 0.8 0.1" rgba="0.9 0.9 0.9 1"/>
    <body name="goal" mocap="true">
      <geom type="cylinder" size="0.05 0.001" rgba="0.1 0.7 0.3 0.6"/>
    </body>

    <body name="upper_arm" pos="0 0 0.15">
      <joint name="shoulder" axis="0 0 1" range="-2.5 1" damping="0.5" armature="0.02"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.018"/>
      <body name="forearm" pos="0.3 0 0">
        <joint name="elbow" axis="0 0 1" range="0.3 2.7" damping="0.5" armature="0.02"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.015"/>
        <geom name="finger" type="capsule" fromto="0.3 0 0 0.3 0 -0.13" size="0.02"/>
        <site name="finger" pos="0.3 0 -0.11"/>
      </body>
    </body>

    <!-- Damped slides stand in for the table's friction. -->
    <body name="ball" pos="0 0 0.04">
      <joint name="ball_x" type="slide" axis="1 0 0" damping="8"/>
      <joint name="ball_y" type="slide" axis="0 1 0" damping="8"/>
      <geom name="ball" type="sphere" size="0.04" mass="0.2" rgba="1 0.5 0 1"/>
      <site name="ball"/>
    </body>
  </worldbody>

  <contact><pair geom1="finger" geom2="ball" condim="3"/></contact>

  <actuator>
    <velocity joint="shoulder" kv="5"/>
    <velocity joint="elbow" kv="5"/>
  </actuator>

  <sensor>
    <framepos name="finger_position" objtype="site" objname="finger"/>
    <framelinvel name="finger_velocity" objtype="site" objname="finger"/>
    <framepos name="ball_position" objtype="site" objname="ball"/>
  </sensor>
</mujoco>
