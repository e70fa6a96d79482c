"""The viewer's files as one page, which fetches nothing."""

import html
import re
from pathlib import Path

STATIC = Path(__file__).with_name("static")
MODULES = "dom", "boards", "card", "gestures", "replay", "live"  # each imports only earlier ones
POLICY = "default-src 'none'; img-src data:; connect-src 'self'"
POLICY += "; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
PAGE = """<!doctype html>
<html lang="en" class="jaxlife" style="padding: 0">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
<main class="jaxlife" tabindex="0">Loading…</main>
<script type="module">{script}
const root = document.querySelector("main");
{call};
if (!frameElement) root.focus();
else new ResizeObserver(() => frameElement.height = root.offsetHeight + 4).observe(root);
</script>
</html>
"""


def script() -> str:
    """All the modules as one."""
    sources = ((STATIC / f"{name}.js").read_text("utf-8") for name in MODULES)
    return re.sub(r"^import [^;]*;", "", "\n".join(sources), flags=re.MULTILINE)


def style() -> str:
    return (STATIC / "viewer.css").read_text("utf-8")


def page(title: str, call: str) -> str:
    """`call` is JavaScript that starts the viewer in `root`."""
    title = html.escape(title.encode(errors="replace").decode())
    return PAGE.format(policy=POLICY, title=title, style=style(), script=script(), call=call)
