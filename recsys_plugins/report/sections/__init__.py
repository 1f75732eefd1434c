"""One module for each section of the report. Each yields blocks, which both the report and the demo can draw."""
