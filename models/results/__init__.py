"""What analyses find, as typed tables and curves. Nothing here needs NumPy, so a command starts quickly."""
