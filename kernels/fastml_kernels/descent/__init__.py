"""Linear models as loss x penalty x solver, on dense or sparse rows."""
