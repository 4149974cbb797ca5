"""Finding users' own classes, and the slips in them."""
