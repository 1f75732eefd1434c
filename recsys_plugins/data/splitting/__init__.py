"""The steps that turn a dataset into a split. `making.make_split` runs them.

The step that differs between kinds of split, choosing the part of each row, is in `data/splitters`.
"""
