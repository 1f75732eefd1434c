"""What a reader finds in a section, and what a person would see and do in the browser."""

import io
import re

import numpy as np
from PIL import Image

from recsys_plugins.report.document import SECTIONS
from recsys_plugins.report.view import ExperimentView


def blocks_of(experiment, section, kind):
    return [block for block in SECTIONS[section](ExperimentView(experiment)) if isinstance(block, kind)]


def section_of(report, name):
    return re.search(rf'<section id="{name}">.*?</section>', report.read_text("utf-8"), re.DOTALL)[0]


def shadowed_sides(element):
    """Which of an element's left and right edges have the shadow that says there is more."""
    pixels = np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("L"))
    return {side for side, column in {"left": 1, "right": -2}.items() if np.median(pixels[:, column]) < 200}


def swipe_up(page, element):
    """A finger's way across the element. Returns how far the element has moved."""
    element.evaluate("element => element.scrollIntoView({block: 'center'})")
    box, session = element.bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] * 0.7, box["y"] + box["height"] * 0.6
    session.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
    for step in range(1, 11):
        point = {"x": x - 2 * step, "y": y - 10 * step}
        session.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    return box["y"] - element.bounding_box()["y"]
