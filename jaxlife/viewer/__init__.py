"""The viewer for the browser. Its page, in static/, only draws and sends input."""
