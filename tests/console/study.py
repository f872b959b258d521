"""Rows whose names are markup, and a reader that shows whether markup stayed text."""

from html.parser import HTMLParser

import numpy as np

TABLE = "<img src=x onerror=alert(1)>"
COLUMN = "<b id=planted>dose</b>"
LEVEL = '"><script>alert(2)</script>'


def rows(seed, size=120):
    random = np.random.default_rng(seed)
    dose, age = random.normal(size=size), random.normal(50, 10, size)
    ward = random.choice([LEVEL, "east", "west"], size)
    signal = dose + (ward == "east") + random.logistic(size=size)
    return {
        COLUMN: dose,
        "age": age,
        "ward": ward,
        "ill": (signal > 0).astype(float),
        "visits": random.poisson(np.exp(dose / 2)).astype(float),
        "days": random.exponential(np.exp(-dose)),
    }


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += "" if self.lasttag == "style" else f"{data} "

    def is_inert(self):
        active = {"script", "img", "iframe", "link", "a"} & set(self.tags)
        return not active and not {"src", "href", "onerror", "id"} & {name for name, _ in self.attributes}
