"""Which versions exist, which are loaded, and which one a name means."""
