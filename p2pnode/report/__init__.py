"""Results as HTML and SVG, drawn once for the model card, the console and notebooks."""
