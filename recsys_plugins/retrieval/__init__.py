"""The bundle, which is an exported model that a service can load: writing it, checking it and reading it."""
