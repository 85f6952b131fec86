"""Nested inference: questions that a model asks of another in its body.

Each model's function is read once, however deeply models ask one another (`model_source`). A question is split into its
shape and its arguments (`shapes`). Each shape is answered exactly, once, for every value of its finite arguments
(`nested_tables`); continuous ones stay inputs of a differentiable sum (`differentiable_elimination`). What the model
sees is a look-up in that table (`nested_answers`), so its interventions cannot reach inside. A question that is
repeated with other numbers, outside any model, is kept in the same form (`question_cache`).
"""
