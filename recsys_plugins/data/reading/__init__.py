"""From users' files to checked values. `data.loading` is the way in."""
