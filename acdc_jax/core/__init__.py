"""What all device code shares: components, records and helpers for pytrees."""
