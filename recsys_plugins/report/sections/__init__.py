"""One module for each part of the report. Each yields blocks, which either view can draw."""
