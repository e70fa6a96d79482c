"""Tasks and policies: how they are built, loaded and evaluated."""
