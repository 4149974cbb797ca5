"""The parts of CURROT, on arrays of fixed size. Distances are in the contexts' own units."""
