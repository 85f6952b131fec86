"""Treatment effects: contrasts of an outcome's mean between worlds."""
