"""The web page's files, and an explanation as one file that needs no server."""

import json
from dataclasses import asdict
from pathlib import Path

from hfystore.records import Explanation

STATIC = Path(__file__).parent / "static"


def explanation_page(explanation: Explanation) -> str:
    style, *scripts = (
        (STATIC / name).read_text("utf-8") for name in ("style.css", "dom.js", "why.js")
    )
    data = json.dumps(asdict(explanation)).replace("<", "\\u003c")  # so no text can end its tag
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>hfystore: why these passages</title>
<style>{style}</style>
<main></main>
<script type="application/json" id="data">{data}</script>
<script>{"".join(scripts)}
const data = JSON.parse($("#data").textContent);
$("main").append(el("h1", {{}}, data.query), whyView(data));
</script>
"""
