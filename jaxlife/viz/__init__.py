"""All drawing: GIFs, curves, comparisons and the studies' figures."""
