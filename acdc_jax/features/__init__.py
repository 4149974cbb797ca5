"""The way from an observation to a network's inputs. `inputs.Features` owns it."""
