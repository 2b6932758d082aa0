"""Settings: their schema, the presets, and how a command line becomes one."""
