"""Render self-contained HTML pages, in which all values are escaped."""

import base64
import io
import warnings
from typing import Any

#: Figures are rendered at a higher resolution than they are displayed, for high-density screens.
RENDER_DPI, DISPLAY_DPI = 150, 85


def render_template(template: str, **values: Any) -> str:
    """Return the HTML of the file `template` in templates/, with `values` as its variables."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    options: Any = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    environment = Environment(loader=PackageLoader("hetaug_pl.report"), undefined=StrictUndefined, **options)
    return environment.get_template(template).render(values)


def encode_figure(figure: Any) -> dict[str, Any]:
    """Return a matplotlib `figure` as a PNG in `base64`, with its display `width` in pixels."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables show such a name correctly
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=RENDER_DPI)
    width = round(figure.get_figwidth() * DISPLAY_DPI)
    return {"base64": base64.b64encode(buffer.getvalue()).decode(), "width": width}
