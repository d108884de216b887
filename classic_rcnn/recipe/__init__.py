"""Settings, presets, and the rules for the settings that are left at ``auto``."""
