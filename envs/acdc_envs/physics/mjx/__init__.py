"""A physics step on MJX, stage by stage. `step.py` lists the stages."""
