"""One class for each kind of split. To add one, subclass `base.Splitter` and register it in `data/protocols.py`."""
