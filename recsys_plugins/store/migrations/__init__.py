"""Files of older releases are converted to the current format as they are read. They are never rewritten."""
