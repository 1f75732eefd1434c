"""The plugins, their base classes and the registry."""
