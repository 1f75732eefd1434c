"""Read a dataset from the user's files, and divide it into training, validation and test rows."""
