"""Questions that a model asks of another in its body.

Each model's function is read once, however deeply models ask one another (`sources`).

A question is split into its shape and its arguments (`shapes`). Each shape is answered exactly, once, for every value
of its finite arguments (`tabulating`); continuous ones stay inputs of a differentiable sum (`summing`). What the model
sees is a look-up in that table (`asking`), so its interventions cannot reach inside. A question that is repeated
with other numbers, outside any model, is kept in the same form (`keeping`).
"""
