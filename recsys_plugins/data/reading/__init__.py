"""Read users' files and check their values. Other packages should call `data.loading.load_data`.

The functions that open a file share three arguments:

- `file_format` holds what the user said about how the file is written.
- `known` holds the column names by which a header is recognised, in the form that `names.plain` gives.
- `scope` is the prefix of the file's settings, such as "dataset.items", which error messages refer to.

A role is what a column means: user, item, rating, time, event, label, basket, quantity or price.
"""
