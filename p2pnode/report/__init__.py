"""Results and requests as text, HTML and SVG, drawn once for every view."""
