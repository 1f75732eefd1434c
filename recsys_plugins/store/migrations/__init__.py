"""What older releases saved, turned into today's format as it is read. Users' files are never rewritten."""
