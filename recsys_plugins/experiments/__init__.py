"""Running, saving and reloading."""
