"""From users' files to one stored split."""
