"""The CP-DRL poster's Figure 4: do the ensembles disagree more as a task grows less familiar?"""
