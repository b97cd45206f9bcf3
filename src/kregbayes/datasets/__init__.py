"""Data sources: simulated systems and the user's tables.

Stored configs name `camera.Camera`, `toy.Toy` and `tables.Tables`, and users import from
`recording`, so those import paths are stable.
"""
