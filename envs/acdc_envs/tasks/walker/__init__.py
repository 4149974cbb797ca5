"""BipedalWalker on stump tracks, with a solver for this one body that follows Box2D's rules.

A point in the plane is a complex number. A pose or velocity is x, y and angle, for each part.
"""
