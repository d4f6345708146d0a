"""Extraction of the text and the chart data of an HTML report."""

import json
from html.parser import HTMLParser


class ReportParser(HTMLParser):
    """Parser that collects a report's tags, links, text nodes and chart data."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts, self.charts = set(), [], [], {}
        self.layouts = {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.current_element = tag, dict(attributes).get("class")
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, text):
        if not text.strip() or not self.tags:
            return
        if self.current_element == ("script", "figure"):
            self.charts[self.heading], self.layouts[self.heading] = json.loads(text).values()
        elif self.current_element[0] not in ("script", "style"):
            self.texts.append(text)
            if self.current_element[0] == "h2":
                self.heading = text
