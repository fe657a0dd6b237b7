"""One self-contained HTML page about a model and its answers on labelled rows."""
