"""The settings that all envs share. Nothing here imports JAX, so `--help` is instant."""
