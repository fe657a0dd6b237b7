"""The client is tested against the same real servers."""

from tests.server.conftest import endpoints, models, repo, ring, server, serving

__all__ = ["endpoints", "models", "repo", "ring", "server", "serving"]
